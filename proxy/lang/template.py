"""`{{ }}` in policies. Only the braces that the author wrote are expanded: a value is never scanned again."""

import re
from collections.abc import Callable
from typing import Final, NamedTuple, TypeVar

import orjson

from proxy.lang.codegen import Source
from proxy.lang.jmespath.compiler import compile_expression, compile_query, emit_expression
from proxy.lang.jmespath.errors import ExpressionError
from proxy.lang.names import Names
from proxy.lang.references import resolve_references, without_anchor
from proxy.lang.splice import HOLE, compile_spliced, hole
from proxy.lang.splice import as_text as as_text
from proxy.model.errors import Abort, EvaluationError
from proxy.model.fields import Field, FieldPath
from proxy.model.scope import Reader, Scope
from proxy.model.taint import HIDDEN, REDACTED
from proxy.values.data import Json

T = TypeVar("T")

_BRACES: Final = r"\{\{((?:\{[^{}]*+\}|[^{}])*+)\}\}"
_INNERMOST: Final = re.compile(r"(?<!\\)" + _BRACES)
_ESCAPED: Final = re.compile(r"\\(?=" + _BRACES + ")")
_LONGEST_SHOWN: Final = 4096


class Placeholder(NamedTuple):
    expression: str
    read: Reader


def has_variables(value: Json) -> bool:
    """Whether a tree has to pass through `compile_value`. Escaped braces count."""
    if type(value) is str:
        return "{{" in value
    if type(value) is dict:
        return any("{{" in key or has_variables(child) for key, child in value.items())
    return type(value) is list and any(map(has_variables, value))


def split_template(field: Field, names: Names) -> list[str | Placeholder]:
    text = field.text()
    if "{{" not in text:
        return [text] if text else []
    text, placeholders = _extract(field, names)
    parts = HOLE.split(_ESCAPED.sub("", text))
    return [placeholders[int(part)] if index % 2 else part for index, part in enumerate(parts) if part]


def compile_value(field: Field, names: Names) -> Reader:
    """A string that is one placeholder keeps the type of its value. Inside text, other types become JSON."""
    return compile_tree(Field(resolve_references(field), field.path), names)


def compile_tree(field: Field, names: Names) -> Reader:
    """`compile_value` for a tree whose references are already resolved."""
    value = field.value
    if not has_variables(value):
        return lambda _: value
    if type(value) is list:
        items = [compile_tree(item, names) for item in field]
        return lambda scope: [read(scope) for read in items]
    if type(value) is dict:
        members = [(compile_tree(Field(key, field[key].path), names), compile_tree(field[key], names)) for key in value]
        return lambda scope: {as_text(key(scope)): read(scope) for key, read in members}
    parts = [part if isinstance(part, str) else _naming_errors(part) for part in split_template(field, names)]
    if len(parts) == 1 and not isinstance(parts[0], str):
        return parts[0]
    return lambda scope: "".join([part if isinstance(part, str) else as_text(part(scope)) for part in parts])


def emit_value(source: Source, field: Field, names: Names) -> str:
    """`compile_value`, written into a function that has `scope`. Gives the name of the value."""
    text = field.value
    whole = _INNERMOST.fullmatch(text) if type(text) is str and "$(" not in text else None
    if whole is not None:
        expression = _expression_of(whole, field)
        return _compiled(field, expression, lambda each: emit_expression(source, each, names.for_placeholder()))
    if not has_variables(text):
        return source.const(resolve_references(field))
    name = source.variable()
    source.line(f"{name} = {source.const(compile_value(field, names))}(scope)")
    return name


def compile_message(field: Field, names: Names) -> Callable[[Scope], str]:
    """A message never changes a verdict, so a placeholder that fails stays as it was written."""
    parts = split_template(Field(resolve_references(Field(field.text())), field.path), names)
    if all(isinstance(part, str) for part in parts):
        text = "".join(map(str, parts))
        return lambda _: text

    def fill(placeholder: Placeholder, scope: Scope) -> str:
        try:
            return shown(*scope.traced(placeholder.read))
        except (EvaluationError, Abort):
            return f"{{{{ {placeholder.expression} }}}}"

    return lambda scope: "".join([part if isinstance(part, str) else fill(part, scope) for part in parts])


def shown(value: Json, taint: int) -> str:
    """A value as a person may see it."""
    if taint & HIDDEN:
        return REDACTED
    text = as_text(value)
    return text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "..."


def compile_path(field: Field, names: Names) -> Reader:
    """A JMESPath expression over the rule's variables, written without braces."""
    text, placeholders = _extract(field, names)
    return _reader(field, text, placeholders, names)


def compile_list(field: Field, names: Names) -> Reader:
    """`compile_path`, where braces round the whole expression change nothing."""
    text, placeholders = _extract(field, names)
    whole = HOLE.fullmatch(text.strip())
    return placeholders[int(whole[1])].read if whole else _reader(field, text, placeholders, names)


def compile_filter(field: Field, names: Names) -> Callable[[Json, Scope], Json]:
    """A JMESPath expression over the data of a context entry."""
    text, placeholders = _extract(field, names)
    if not placeholders:
        return _compiled(field, text, compile_query)
    return compile_spliced(text, [placeholder.read for placeholder in placeholders], compile_query)


def _extract(field: Field, names: Names) -> tuple[str, list[Placeholder]]:
    """The text with a hole for each outermost placeholder, and what the holes are numbered by."""
    placeholders: list[Placeholder] = []

    def extract(match: re.Match[str]) -> str:
        text = _expression_of(match, field)
        written = HOLE.sub(lambda inner: f"{{{{ {placeholders[int(inner[1])].expression} }}}}", text)
        placeholders.append(Placeholder(written, _reader(field, text, placeholders, names.for_placeholder())))
        return hole(len(placeholders) - 1)

    text, count = field.text(), 1
    while count:
        text, count = _INNERMOST.subn(extract, text)
    return text, placeholders


def _expression_of(placeholder: re.Match[str], field: Field) -> str:
    # Kyverno's `{{- x }}` asks for no second scan, which is all that we ever do.
    text = placeholder[1].removeprefix("-").strip()
    return _own_place(field.path) if text == "@" else text


def _reader(field: Field, text: str, placeholders: list[Placeholder], names: Names) -> Reader:
    def compile_text(expression: str) -> Reader:
        return compile_expression(expression, names)

    if not HOLE.search(text):
        return _compiled(field, text, compile_text)
    return compile_spliced(text, [placeholder.read for placeholder in placeholders], compile_text)


def _compiled(field: Field, text: str, compile_text: Callable[[str], T]) -> T:
    try:
        return compile_text(text)
    except ExpressionError as error:
        raise field.error(f"invalid expression `{text}`: {error}") from None


def _own_place(path: FieldPath) -> str:
    """What `{{ @ }}` means: the field of the object that the placeholder is written over."""
    for start, part in enumerate(path):
        if part in ("pattern", "patchStrategicMerge", "anyPattern"):
            steps = path[start + (2 if part == "anyPattern" else 1) :]
            return "request.object" + "".join(
                f".{orjson.dumps(without_anchor(step)).decode()}" if isinstance(step, str) else f"[{step}]"
                for step in steps
            )
    return "request.object"


def _naming_errors(placeholder: Placeholder) -> Reader:
    expression, read = placeholder

    def named(scope: Scope) -> Json:
        try:
            return read(scope)
        except EvaluationError as error:
            error.within(f"failed to resolve {expression}")
            raise

    return named
