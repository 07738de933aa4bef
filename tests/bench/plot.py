"""Measure latency against offered load, for us and for OPA, and draw it."""

import argparse
import math
import secrets
import sys
import tempfile
from pathlib import Path

from tests.bench import rule_sets
from tests.bench.__main__ import hardware
from tests.bench.harness import Bench
from tests.bench.load import BenchError
from tests.tools.programs import ROOT

SHARES = (0.05, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9)
"""Of each server's own capacity."""
WIDTH, HEIGHT = 680, 350
LEFT, RIGHT, TOP, BOTTOM = 64, 650, 60, 300
# Middle tones on no background, for a light page and a dark one.
INK = "#7a828c"
COLOURS = {"admission-proxy": "#2f81f7", "OPA": "#d9730d"}
DASHES = {"p50": "5 4", "p99": "none"}


def measure(bench):
    """For each server, its Figures at rising rates."""
    pods = bench.workload("pods")
    with bench.opa(bench.rules.rego) as opa, bench.serve(*bench.rules.flags) as proxy:
        urls = {"admission-proxy": f"{proxy.url}/validate", "OPA": opa.url}
        for url in urls.values():
            bench.check_verdicts(url, pods)
        most = bench.in_turns({name: bench.saturating(url, pods) for name, url in urls.items()})
        points = [(name, share) for share in SHARES for name in urls]
        taken = bench.in_turns(
            {(name, share): bench.pacing(urls[name], pods, most[name].rate * share) for name, share in points}
        )
    for name in urls:
        bench.row(f"{name}, at most", most[name])
        for share in SHARES:
            bench.row(f"{name}, {share:.0%}", taken[name, share])
    return {name: [taken[name, share] for share in SHARES] for name in urls}


def _text(x, y, words, anchor="middle", colour=INK):
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def _line(points, colour, style):
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" {style}/>'


def draw(curves):
    every = [point for curve in curves.values() for point in curve]
    lowest = math.floor(math.log10(min(point.p50 for point in every)))
    highest = math.floor(math.log10(max(point.p99 for point in every))) + 1
    fastest = max(point.rate for point in every)
    step = next(size * 10**power for power in range(9) for size in (1, 2, 5) if fastest <= 8 * size * 10**power)
    end = math.ceil(fastest / step) * step

    def place(rate, seconds):
        height = (math.log10(seconds) - lowest) / (highest - lowest)
        return LEFT + (RIGHT - LEFT) * rate / end, BOTTOM - (BOTTOM - TOP) * height

    title = "Latency against offered load: Pod Security rules, one core for each server"
    parts = [f"<title>{title}</title>", _text(LEFT, 18, title, "start")]
    parts.append(_text((LEFT + RIGHT) / 2, HEIGHT - 10, "reviews offered a second"))
    for power in range(lowest, highest + 1):
        _, y = place(0, 10**power)
        parts.append(_line([(LEFT, y), (RIGHT, y)], INK, 'stroke-opacity="0.35"'))
        parts.append(_text(LEFT - 6, y + 4, f"{10 ** (power + 3):g} ms", "end"))
    parts += [_text(place(rate, 1)[0], BOTTOM + 18, f"{rate:,}") for rate in range(0, end + 1, step)]
    key_x = LEFT
    for name, curve in curves.items():
        for share, dashes in DASHES.items():
            points = [place(point.rate, getattr(point, share)) for point in curve]
            colour, style, label = COLOURS[name], f'stroke-width="2" stroke-dasharray="{dashes}"', f"{name} {share}"
            parts.append(_line(points, colour, style))
            parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2.5" fill="{colour}"/>' for x, y in points]
            parts += [_line([(key_x, 38), (key_x + 23, 38)], colour, style), _text(key_x + 28, 42, label, "start")]
            key_x += 44 + 7 * len(label)
    frame = f'width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {frame}>', *parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.plot", description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "docs/latency.svg", help="default: docs/latency.svg")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a fresh one")
    parser.add_argument("--seconds", type=int, default=3, help="length of one turn (default 3)")
    parser.add_argument("--rounds", type=int, default=3, help="turns to take the median of (default 3)")
    rule_sets.add_flag(parser)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="plot-") as folder:
        curves = measure(Bench(folder, arguments.seed, arguments.seconds, arguments.rounds, arguments.policies))
    arguments.output.write_text(draw(curves))
    print(f"\nWrote {arguments.output}. Seed {arguments.seed}. {hardware()}.")


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        sys.exit(str(error))
