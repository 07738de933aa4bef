"""Flags and settings-file keys, both made from the settings dataclasses."""

import argparse
import dataclasses
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, TypeVar

from proxy.documents.fields import Field, FieldError
from proxy.documents.files import InputError, read_documents
from proxy.settings.types import format_size, parse_size
from proxy.values.go.duration import format_duration
from proxy.values.json import type_name

T = TypeVar("T")

Setting = dataclasses.Field[Any]


def name_of(setting: Setting) -> str:
    return setting.name.replace("_", "-")


def title_of(group: type) -> str:
    return (group.__doc__ or "").partition("\n")[0].removesuffix(".")


def part_of(group: type, *names: str, title: str = "") -> type:
    """A group with only these settings, for a command that the others do not apply to."""
    whole = {each.name: each for each in dataclasses.fields(group)}
    kept = [
        (name, whole[name].type, dataclasses.field(default=whole[name].default, metadata=whole[name].metadata))
        for name in names
    ]
    return dataclasses.make_dataclass(group.__name__, kept, namespace={"__doc__": title or group.__doc__}, frozen=True)


def default_text(setting: Setting) -> str:
    """The default as a user would write it, or nothing if it is empty."""
    default, parse = setting.default, setting.metadata["parse"]
    if default is None or type(default) is bool:
        return ""
    if type(default) is tuple:
        return ", ".join(map(str, default))
    if parse is parse_size:
        return format_size(int(str(default)))
    if isinstance(default, float):
        return re.sub(r"(?<=[hm])(0m)?0s$", "", format_duration(round(default * 1e9)))
    return str(default)


def add_flags(parser: argparse.ArgumentParser, groups: Sequence[type]) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="every setting as YAML; flags win over the file")
    for group in groups:
        flags = parser.add_argument_group(title_of(group))
        for setting in dataclasses.fields(group):
            flags.add_argument(f"--{name_of(setting)}", default=argparse.SUPPRESS, **flag_options(setting))


def flag_options(setting: Setting) -> dict[str, Any]:
    """The keywords of `add_argument` for a setting, apart from its default."""
    default = default_text(setting)
    options: dict[str, Any] = {}
    summary = setting.metadata["help"].removesuffix(".") + (f" (default {default})" if default else "")
    if type(setting.default) is bool:
        options["action"] = "store_true" if setting.name.startswith("no_") else argparse.BooleanOptionalAction
        summary += " (default on)" if setting.default else ""
    else:
        options |= {"type": _flag_reader(setting.metadata["parse"]), "metavar": setting.metadata["metavar"]}
    if type(setting.default) is tuple:
        options["action"] = "append"
        summary += "; repeats"
    return options | {"help": summary.replace("%", "%%")}


def _flag_reader(parse: Callable[[str], T]) -> Callable[[str], T]:
    def read(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return read


class Settings:
    """The values of all groups: defaults, then the file, then flags."""

    def __init__(self, groups: Sequence[type], arguments: argparse.Namespace, tolerated: Collection[str] = ()) -> None:
        """`tolerated` are keys that the file may hold for another command."""
        known = {name_of(setting): setting for group in groups for setting in dataclasses.fields(group)}
        self.unused: list[str] = []
        """The tolerated keys that the file has."""
        self._values = self._read_file(arguments.config, known, tolerated) if arguments.config else {}
        for setting in known.values():
            if setting.name in arguments:
                given = getattr(arguments, setting.name)
                self._values[setting.name] = tuple(given) if type(given) is list else given

    def __getitem__(self, group: type[T]) -> T:
        names = (setting.name for setting in dataclasses.fields(group))  # type: ignore[arg-type]
        return group(**{name: self._values[name] for name in names if name in self._values})

    def _read_file(self, path: Path, known: dict[str, Setting], tolerated: Collection[str]) -> dict[str, Any]:
        documents = list(read_documents(path))
        if len(documents) > 1:
            raise InputError(f"{documents[1].where(())}: a settings file holds one document")
        values = {}
        for document in documents:
            try:
                root = Field(document.value).only(*known, *sorted({*tolerated} - known.keys()))
                for key in root.mapping():
                    if key not in known:
                        self.unused.append(key)
                    elif root[key]:
                        values[known[key].name] = _read_value(root[key], known[key])
            except FieldError as error:
                raise InputError(f"{document.where(error.problem.path)}: {error.problem}") from None
        return values


def _read_value(field: Field, setting: Setting) -> Any:
    if type(setting.default) is bool:
        return field.flag()
    if type(setting.default) is tuple:
        return tuple(_read_scalar(item, setting) for item in (field if type(field.value) is list else [field]))
    return _read_scalar(field, setting)


def _read_scalar(field: Field, setting: Setting) -> Any:
    if type(field.value) not in (str, int, float):
        raise field.error(f"expected {setting.metadata['metavar']}, found {type_name(field.value)}")
    try:
        return setting.metadata["parse"](str(field.value))
    except ValueError as error:
        raise field.error(str(error)) from None
