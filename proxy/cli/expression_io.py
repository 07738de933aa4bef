"""What the commands that try an expression share."""

import json
import sys
from pathlib import Path
from typing import Final

from proxy.cli.output.printable import printable
from proxy.documents.files import DEFAULT_LIMITS, InputError, parse_yaml, unreadable
from proxy.model.scope import Scope, StandaloneScope
from proxy.policy.options import CompileOptions
from proxy.values.json import Json

_STDIN: Final = "standard input"


def expression_scope() -> Scope:
    """An expression gets the time that a rule has by default."""
    return StandaloneScope(CompileOptions().rule_timeout)


def read_text(path: str | None, what: str) -> str:
    """The text of a file, or of standard input when there is no path."""
    if path is None and sys.stdin.isatty():
        print(f"Enter {what} and press Ctrl+D.", file=sys.stderr)
    try:
        data = sys.stdin.buffer.read() if path is None else Path(path).read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise unreadable(Path(path or _STDIN), error) from None
    except UnicodeError:
        raise InputError(f"{path or _STDIN}: not UTF-8 or UTF-16 text") from None


def read_input(path: str | None) -> Json:
    """The first YAML or JSON document of a file or of standard input. A List stays whole."""
    from proxy.documents.json_reader import read_objects
    from proxy.documents.yaml_reader import YamlError

    text = read_text(path, "the input object")
    try:
        objects = read_objects(text.encode(), DEFAULT_LIMITS.max_depth)
        return objects[0][0] if objects else parse_yaml(text)
    except YamlError as error:
        raise InputError(f"{path or _STDIN}:{error.line}: {error.cause}") from None


def print_result(text: str) -> None:
    """Exactly as it is for a program, and without control characters for a terminal."""
    print("\n".join(map(printable, text.split("\n"))) if sys.stdout.isatty() else text)
