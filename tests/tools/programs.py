"""The outside programs that tests run.

`python -m tests.tools.programs NAME...` fetches them ahead of need, and `--path NAME` also prints where one is.
"""

import asyncio
import fcntl
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PINS = ROOT / ".pins" / "programs.txt"
FROM_DEBIAN = ("docker-registry",)
"""Their version is that of the machine's distribution."""


@cache
def tool(name):
    """The path of a program: in $ADMISSION_PROXY_TOOLS/bin if that is set, or else its pinned build in .tools."""
    if given := os.environ.get("ADMISSION_PROXY_TOOLS"):
        path = Path(given) / "bin" / name
        if not path.exists():
            raise FileNotFoundError(f"ADMISSION_PROXY_TOOLS is set, but {path} does not exist")
        return str(path)
    pin = name if name in FROM_DEBIAN else _pin_of(name)
    prefix = ROOT / ".tools" / pin.replace("=", "-")
    prefix.mkdir(parents=True, exist_ok=True)
    with (prefix / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if name in FROM_DEBIAN and not (prefix / "installed").exists():
            from tests.tools.debian import unpack  # This file also runs as a script, outside the package.

            unpack(name, prefix)
        elif not (prefix / "installed").exists():
            # In a process of its own, since the caller may be inside an event loop.
            subprocess.run([sys.executable, __file__, "--install", pin, str(prefix)], check=True)
    return str(prefix / "bin" / name)


def _pin_of(name):
    for line in PINS.read_text().splitlines():
        pin, *programs = line.split()
        if pin != "#" and name in programs:
            return pin
    raise LookupError(f"{PINS} pins no package that provides {name}")


async def _install(pin, prefix):
    import rattler

    print(f"Fetching {pin} from conda-forge", file=sys.stderr)
    records = await rattler.solve(["conda-forge"], [pin], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False, execute_link_scripts=False)
    (prefix / "installed").touch()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--install"]:
        asyncio.run(_install(sys.argv[2], Path(sys.argv[3])))
        # rattler's threads sometimes crash the interpreter as it shuts down, after the work is done.
        os._exit(0)
    elif sys.argv[1:2] == ["--path"]:
        print(tool(sys.argv[2]))
    else:
        for program in sys.argv[1:]:
            tool(program)
