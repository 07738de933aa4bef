"""The `admission-proxy` command."""

import argparse
import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence

from proxy.cli.output.printable import printable
from proxy.documents.files import InputError
from proxy.values.suggest import suggestion

# Each module has `configure(parser)` and `run(arguments) -> int`. Only the one that is asked for is imported.
COMMANDS = {
    "serve": "run the webhook",
    "scan": "judge stored objects, and keep policy reports",
    "reconcile": "generate, change and delete stored objects, as policies want",
    "apply": "evaluate policies against resources, offline",
    "test": "run kyverno-test.yaml files",
    "check": "list what is invalid, unsafe or not supported in policies",
    "jp": "try a JMESPath expression",
    "cel": "try a CEL expression",
    "check-url": "print the egress guard's verdict on URLs",
    "impact": "show what new policies would refuse or change",
    "doctor": "audit webhook configurations",
    "migrate": "read a Kyverno installation, and print what would differ and the steps of a switch",
    "unregister": "take our webhooks out of the cluster and keep them out",
    "version": "print the version",
}


class _PrintVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        parser.exit(importlib.import_module("proxy.cli.commands.version").run(argparse.Namespace()))


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="admission-proxy", description="A Kubernetes admission webhook that runs Kyverno policies unchanged."
    )
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="print the version and exit")
    name = argv[0] if argv else ""
    if name not in COMMANDS:
        commands = parser.add_subparsers(metavar="COMMAND", required=True)
        for command, summary in COMMANDS.items():
            commands.add_parser(command, help=summary)
        if name and not name.startswith("-"):
            parser.error(f'unknown command "{name}"{suggestion(name, COMMANDS)}')
        return parser.parse_args(argv)
    module = importlib.import_module(f"proxy.cli.commands.{name.replace('-', '_')}")
    parser = argparse.ArgumentParser(prog=f"admission-proxy {name}", description=COMMANDS[name])
    parser.set_defaults(run=module.run)
    module.configure(parser)
    return parser.parse_intermixed_args([word for each in argv[1:] for word in _as_switch(each, parser)])


def _as_switch(word: str, parser: argparse.ArgumentParser) -> list[str]:
    """Scripts that were written for Kyverno may say `--table=true` or `--table=false`."""
    flag, _, value = word.partition("=")
    if value in ("true", "false") and flag.startswith("--") and parser.get_default(flag[2:].replace("-", "_")) is False:
        return [flag] if value == "true" else []
    return [word]


def main(argv: Sequence[str] | None = None) -> int:
    # Modules and compiled policies live as long as the process, so searching them for garbage is wasted, at exit too.
    gc.set_threshold(20_000, 3, 3)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Manifests and reports are UTF-8 whatever the locale.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    arguments = _parse(sys.argv[1:] if argv is None else argv)
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except InputError as error:
        print("Error: " + "\n  ".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Otherwise Python reports the closed pipe again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
