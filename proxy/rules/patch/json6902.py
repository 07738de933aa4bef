"""Compiles `patchesJson6902`.

Kyverno pastes values into the text and then parses it, so a value with a line break can add operations. We parse the
text once, with a marker for each placeholder, and put each value into the scalar that its marker stands in.
"""

import re
from contextlib import suppress
from itertools import takewhile
from typing import Final

from proxy.documents.fields import Field
from proxy.documents.files import parse_yaml
from proxy.documents.yaml_scalars import plain_value
from proxy.lang.template import tree_source as tree
from proxy.lang.template.nested import as_text
from proxy.lang.template.placeholders import Placeholder, reading_of, split_template
from proxy.lang.template.references import resolve_references
from proxy.lang.template.variables import Names
from proxy.model.errors import EvaluationError
from proxy.model.scope import Reader, Scope
from proxy.rules.patch.json_patch import OPERATIONS, apply_patch
from proxy.rules.patch.merge.compiler import Patcher
from proxy.rules.patch.taint import read_for_patch
from proxy.values.json import Json, type_name
from proxy.values.json_weight import HEAVIEST_BYTE
from proxy.values.suggest import suggestion

_MEMBERS: Final = ("op", "path", "from", "value")
_STRING_MAP: Final = re.compile(r"/metadata/(?:labels|annotations)/")
_SECOND_DOCUMENT: Final = re.compile(r"^[^#\n].*\n---\s+\S", re.MULTILINE)
_STEPS_PER_OPERATION: Final = 4
_FEW: Final = 16


def compile_json_patch(field: Field, names: Names) -> Patcher:
    template = _PatchTemplate(Field(resolve_references(field), field.path), names)
    read = template.operations()
    fixed = template.fixed

    def patch(resource: Json, scope: Scope) -> Json:
        operations = fixed or read_for_patch(read, scope)
        if operations is None:
            return resource
        if type(operations) is not list:
            raise EvaluationError(f"patchesJson6902 must be a list of operations, not {type_name(operations)}")
        scope.spend(_STEPS_PER_OPERATION * len(operations))
        patched = apply_patch(resource, operations if len(operations) < _FEW else scope.each(operations), lenient=True)
        if type(patched) is not dict:
            raise EvaluationError(f"patchesJson6902 replaced the whole object with {type_name(patched)}")
        return patched

    return patch


class _PatchTemplate:
    def __init__(self, field: Field, names: Names) -> None:
        self._field = field
        self._stem = "placeholder"
        while self._stem in field.text():
            self._stem += "x"
        self._marker = re.compile(f"{self._stem}([0-9]+)x")
        self._placeholders: list[Placeholder] = []
        text = "".join(map(self._marked, split_template(field, names)))
        if _SECOND_DOCUMENT.search(text.strip()):
            raise field.error("expected one YAML document, found more")
        try:
            self._tree = parse_yaml(text, unique_keys=True)
        except ValueError as error:
            raise field.error(f"not valid YAML with a value in the place of each placeholder: {error}") from None
        self._unquoted = self._unquoted_scalars(text) if self._placeholders else set()
        self.fixed: Json = None if self._placeholders else self._tree
        """The operations, if there is nothing to fill in."""

    def operations(self) -> Reader:
        written = self._tree
        if type(written) is str and self._marker.fullmatch(written):
            return tree.reader_of(tree.converted(_parsed_operations, self._text(written)))
        if type(written) is not list:
            raise self._field.error(f"expected a list of operations, found {type_name(written)}")
        operations = [self._operation(operation, number) for number, operation in enumerate(written, 1)]
        if not self._placeholders:
            return lambda _: written
        return tree.reader_of(tree.list_of(operations), bounded=len(self._placeholders) > 1)

    def _marked(self, part: str | Placeholder) -> str:
        if isinstance(part, str):
            return part
        self._placeholders.append(part)
        return f"{self._stem}{len(self._placeholders) - 1}x"

    def _unquoted_scalars(self, text: str) -> set[str]:
        import yaml

        events = takewhile(lambda event: type(event) is not yaml.DocumentEndEvent, yaml.parse(text, yaml.CSafeLoader))
        return {event.value for event in events if isinstance(event, yaml.ScalarEvent) and event.implicit[0]}

    def _is_dynamic(self, value: Json) -> bool:
        if type(value) is dict:
            return any(map(self._is_dynamic, (*value, *value.values())))
        if type(value) is list:
            return any(map(self._is_dynamic, value))
        return type(value) is str and self._marker.search(value) is not None

    def _operation(self, operation: Json, number: int) -> tree.TreePart:
        if problem := self._problem(operation):
            raise self._field.error(f"operation {number} {problem}")
        if type(operation) is not dict or not self._is_dynamic(operation):
            return self._value(operation)
        is_label = _STRING_MAP.search(operation["path"]) and type(operation.get("value")) is str

        def member(key: str, value: Json) -> tree.TreePart:
            if key == "value" and not is_label:
                return self._value(value)
            return self._text(value, pointer=key != "value")

        return tree.map_of((tree.constant(key), member(key, value)) for key, value in operation.items())

    def _problem(self, operation: Json) -> str:
        if type(operation) is not dict:
            return "" if self._is_dynamic(operation) else f"must be a map, not {type_name(operation)}"
        for key, value in operation.items():
            if key not in _MEMBERS:
                return f'has an unknown field "{key}"{suggestion(key, _MEMBERS)}'
            if key != "value" and type(value) is not str:
                return f"needs a string for {key}, not {type_name(value)}"
            if key in ("path", "from") and value[:1] not in ("", "/") and not self._marker.match(value):
                return f'needs a {key} that starts with "/"'
        name = operation.get("op", "")
        if name not in OPERATIONS and not self._is_dynamic(name):
            return f"needs an op that is one of {', '.join(OPERATIONS)}"
        operand = {"add": "value", "replace": "value", "test": "value", "move": "from", "copy": "from"}.get(name)
        return next((f"needs a {key}" for key in ("path", operand) if key and key not in operation), "")

    def _value(self, value: Json) -> tree.TreePart:
        if not self._is_dynamic(value):
            return tree.constant(value)
        if type(value) is list:
            return tree.list_of(self._value(item) for item in value)
        if type(value) is dict:
            return tree.map_of((self._text(key), self._value(child)) for key, child in value.items())
        if value not in self._unquoted:
            return self._text(value)
        if whole := self._marker.fullmatch(value):
            return tree.converted(_retyped, reading_of(self._placeholders[int(whole[1])]))
        return tree.converted(_scalar, self._text(value))

    def _text(self, text: str, *, pointer: bool = False) -> tree.TreePart:
        pieces = self._marker.split(text)
        if len(pieces) == 1:
            return tree.constant(text)
        parts: list[str | tree.TreePart] = [pieces[0]]
        for index in range(1, len(pieces), 2):
            # Nothing lies below a label or an annotation, so a slash there can only be a part of its name.
            in_name = pointer and _STRING_MAP.search("".join(pieces[:index])) is not None
            value = reading_of(self._placeholders[int(pieces[index])])
            parts += tree.converted(_as_one_segment, value) if in_name else value, pieces[index + 1]
        return tree.text_of(parts)


def _as_one_segment(value: Json, _: Scope) -> str:
    return as_text(value).replace("/", "~1")


def _parsed_operations(text: str, scope: Scope) -> Json:
    """The author left the whole list to one expression."""
    scope.spend(len(text) // 8)
    scope.reserve(len(text) * HEAVIEST_BYTE)
    try:
        return parse_yaml(text)
    except ValueError as error:
        raise EvaluationError("the operations of patchesJson6902 are not valid YAML", str(error)) from None


def _retyped(value: Json, scope: Scope) -> Json:
    """A string without quotes round it reads as it would in the text, as far as it is one value."""
    if type(value) is not str:
        return value
    if value.startswith(("[", "{", '"', "'")):
        scope.spend(len(value) // 8)
        scope.reserve(len(value) * HEAVIEST_BYTE)
        with suppress(ValueError):
            (only,) = parse_yaml(f"[{value}]")
            return only
        return value
    return _scalar(value, scope)


def _scalar(text: str, _: Scope) -> Json:
    try:
        return plain_value(text)
    except ValueError:
        return text
