"""What only a real process shows: locales, pipes and imports."""

import os
import subprocess
import sys

from proxy.documents.files import dump_yaml, parse_yaml
from tests.support.offline import needs_team, pod, policy, sets_label, write

PROGRAM = [sys.executable, "-m", "proxy"]


def test_a_pipe_carries_utf8_in_any_locale(tmp_path):
    file = write(tmp_path / "p.yaml", policy("p", sets_label("add", owner="Zoë")))
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    piped = dump_yaml(pod("a", "shop")).encode("utf-16")
    done = subprocess.run([*PROGRAM, "apply", file, "-r", "-", "-i"], input=piped, capture_output=True, env=ascii_only)
    assert parse_yaml(done.stdout.decode()) == pod("a", "shop", owner="Zoë")


def test_an_error_cannot_write_to_the_terminal(tmp_path):
    write(tmp_path / "p.yaml", policy("p", needs_team()))
    write(tmp_path / "v.yaml", {"\x1b[2J": 1})
    command = [*PROGRAM, "apply", "p.yaml", "-r", "p.yaml", "-f", "v.yaml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, 'Error: v.yaml:1: \\x1b[2J: unknown field "\\x1b[2J"\n')


def test_apply_loads_nothing_that_connects_and_no_cel(tmp_path):
    files = write(tmp_path / "p.yaml", policy("p", needs_team())), "-r", write(tmp_path / "r.yaml", pod("a", team="a"))
    command = [sys.executable, "-X", "importtime", "-m", "proxy", "apply", *files]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "yaml" in imported
    assert not imported & {"asyncio", "aiohttp", "socket", "structlog", "cryptography", "proxy.lang.cel"}
