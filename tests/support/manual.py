"""The manual's `console` blocks, run as a reader would run them."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.tools.programs import ROOT

EXAMPLES = ROOT / "config" / "examples"


@dataclass(frozen=True)
class Step:
    command: str
    shown: str
    """What the page shows under the command. `...` stands for any text."""

    def fits(self, output):
        parts = (re.escape(part.strip("\n")) for part in _trimmed(self.shown).split("..."))
        return re.fullmatch(".*".join(parts), _trimmed(output), re.DOTALL) is not None


def _trimmed(text):
    return "\n".join(line.rstrip() for line in text.strip().splitlines())


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def steps(page):
    found = []
    for block in blocks(page, "console"):
        for text in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, shown = text.partition("\n")
            found.append(Step(command, shown))
    return found


class Terminal:
    """A shell in a copy of one folder of examples, with this checkout's program on the path."""

    def __init__(self, examples, scratch, *programs):
        self.folder = shutil.copytree(
            EXAMPLES / examples, scratch / examples, ignore=shutil.ignore_patterns("certs", "drafts.yaml")
        )
        folders = [str(Path(program).parent) for program in (sys.executable, *programs)]
        self.environment = {"PATH": os.pathsep.join([*folders, os.environ["PATH"]]), "HOME": str(scratch)}

    def start(self, command):
        return subprocess.Popen(
            ["sh", "-c", command],
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def follow(self, step):
        with self.start(step.command) as process:
            output, _ = process.communicate()
        assert step.fits(output), f"$ {step.command}\n{output}\nThe page shows:\n{step.shown}"
        return True
