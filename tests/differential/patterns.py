"""Pattern leaves on odd values, and trees of anchors on objects of the same few keys."""

import json
import random
import re

from tests.differential.conditions import SCALARS, numbers_in
from tests.differential.report import Report
from tests.differential.validation_runs import verdicts

COUNT = 12_000

_OBJECTS = 30
_SIGNS = ["", "", "", "!", ">", "<", ">=", "<=", "> "]
_ANCHORS = ["{}", "{}", "{}", "({})", "=({})", "=({})", "<({})", "X({})", "^({})"]


def leaf(rng):
    def term():
        text = rng.choice([each for each in SCALARS if type(each) is str])
        return rng.choice(_SIGNS) + text

    roll = rng.random()
    if roll < 0.2:
        return rng.choice(SCALARS)
    return term() if roll < 0.8 else term() + rng.choice([" | ", " & ", "|"]) + term()


def tree(rng, keys):
    """The key says what it holds, so that patterns and objects often have the same structure."""
    pattern = {}
    for key in rng.sample(keys, rng.choice([1, 2, 2, 3])):
        anchor = rng.choice(_ANCHORS if key == "l" else _ANCHORS[:-1])
        inner = ["a", "b", "c"] if "m" not in keys or "l" not in keys else ["a", "b", "c", rng.choice("lm")]
        if key in "lm":
            child = tree(rng, inner) if key == "m" else [tree(rng, inner)]
        else:
            child = rng.choice([1, 1, 2, "*", ">0", "?*", None])
        pattern[anchor.format(key)] = None if anchor == "X({})" else child
    return pattern


def subject(rng, depth):
    found = {key: rng.choice([1, 1, 1, 2, None, [1, 2]]) for key in "abc" if rng.random() < 0.75}
    if depth and rng.random() < 0.85:
        found["m"] = subject(rng, depth - 1) if rng.random() < 0.93 else rng.choice([None, 1, []])
    if depth and rng.random() < 0.85:
        found["l"] = [subject(rng, depth - 1) for _ in range(rng.randint(0, 3))] if rng.random() < 0.93 else {}
    return found


def compare(seed, count):
    rng, report = random.Random(seed), Report()
    rows = count // 2 // _OBJECTS
    values = [{"v": value} for value in rng.sample(SCALARS, _OBJECTS - 5)]
    values += [{}, {"v": []}, {"v": {}}, {"v": [1, "2"]}, {"v": ["a", "ab"]}]
    leaves = [{"v": leaf(rng)} for _ in range(rows)]
    trees = [tree(rng, list("abclm")) for _ in range(rows)]
    for patterns, specs in ((leaves, values), (trees, [subject(rng, 2) for _ in range(_OBJECTS)])):
        rules = [{"validate": {"pattern": {"spec": pattern}}} for pattern in patterns]
        for row, column, ours, theirs in verdicts(rules, specs):
            case = f"{json.dumps(patterns[row])} on {json.dumps(specs[column])}"
            report.record(case, ours, theirs, lambda: known(patterns[row], specs[column], ours, theirs))  # noqa: B023
    return report


def known(pattern, spec, ours, theirs):
    if (ours, theirs) == ("fail", "error") and "(" in json.dumps(pattern):
        return "a mismatch is reported as an error when an anchor's key is absent"
    if spec.get("v") == 0 and type(pattern["v"]) is str and re.search(r"[0-9][smh]", pattern["v"]):
        return "the CLI reads 0 as 0.000000, which is no duration"
    if numbers_in([spec.get("v")]) and re.search(r"[*?]", json.dumps(pattern.get("v"))):
        return "the CLI matches wildcards against numbers written as 1E+00"
    return None
