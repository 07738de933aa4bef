"""`{{ }}` in policies. Only the braces that the author wrote are expanded: a value is never scanned again."""

import re
from collections.abc import Callable
from time import monotonic
from typing import Final, NamedTuple, TypeVar

import orjson

from proxy.documents.fields import Field, FieldPath
from proxy.lang.codegen import Source
from proxy.lang.jmespath.compiler import compile_expression, compile_query, emit_expression
from proxy.lang.jmespath.errors import ExpressionError, UnknownVariable
from proxy.lang.jmespath.syntax import HOLE, hole
from proxy.lang.template import tree_source as tree
from proxy.lang.template.nested import LONGEST_UNCOUNTED, STAND_IN, compile_spliced, filled_text, with_stand_ins
from proxy.lang.template.nested import as_text as as_text
from proxy.lang.template.parameters import compile_with_parameters
from proxy.lang.template.references import resolve_references, without_anchor
from proxy.lang.template.variables import EntryWithMembers, Names
from proxy.model.build_budget import MAX_CHARACTERS
from proxy.model.errors import Abort, EvaluationError
from proxy.model.scope import Reader, Scope
from proxy.model.taint import HIDDEN, REDACTED
from proxy.values.json import Json

T = TypeVar("T")

_BRACES: Final = r"\{\{((?:\{[^{}]*+\}|[^{}])*+)\}\}"
_INNERMOST: Final = re.compile(r"(?<!\\)" + _BRACES)
_ESCAPED: Final = re.compile(r"\\(?=" + _BRACES + ")")
_LONGEST_SHOWN: Final = 4096


class Placeholder(NamedTuple):
    expression: str
    read: Reader
    text: str
    """The expression with a hole for each placeholder in `inner`."""
    inner: dict[int, "Placeholder"]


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
    text, placeholders = extract_placeholders(field, names)
    parts = HOLE.split(_ESCAPED.sub("", text))
    return [placeholders[int(part)] if index % 2 else part for index, part in enumerate(parts) if part]


def placeholders_in(text: str) -> tuple[str, list[str]]:
    """The text with a hole for each outermost placeholder, and every expression, by the number of its hole."""
    expressions: list[str] = []

    def extract(match: re.Match[str]) -> str:
        expressions.append(match[1].removeprefix("-").strip())
        return hole(len(expressions) - 1)

    count = 1
    while count:
        text, count = _INNERMOST.subn(extract, text)
    return text, expressions


def compile_value(field: Field, names: Names) -> Reader:
    """A string that is one placeholder keeps the type of its value. Inside text, other types become JSON."""
    return compile_tree(Field(resolve_references(field), field.path), names)


def compile_tree(field: Field, names: Names) -> Reader:
    """`compile_value` for a tree whose references are already resolved."""
    value = field.value
    if not has_variables(value):
        return lambda _: value
    if type(value) is not str:
        return tree.reader_of(tree_part(field, names), bounded=count_variables(value) > 1)
    parts = split_template(field, names)
    if len(parts) == 1 and isinstance(parts[0], Placeholder):
        return _naming_errors(parts[0])
    return tree.reader_of(_text_of(parts))


def count_variables(value: Json) -> int:
    """Of the strings that hold any."""
    if type(value) in (dict, list):
        return sum(map(count_variables, value.values() if type(value) is dict else value))
    return int(has_variables(value))


def tree_part(field: Field, names: Names, *, text: bool = False) -> tree.TreePart:
    """`compile_tree` as a part of a larger function. With `text`, even a string that is one placeholder gives text."""
    value = field.value
    if not has_variables(value):
        return tree.constant(value)
    if type(value) is list:
        return tree.list_of(tree_part(item, names) for item in field)
    if type(value) is dict:
        return tree.map_of(
            (tree_part(Field(key, field[key].path), names, text=True), tree_part(field[key], names)) for key in value
        )
    parts = split_template(field, names)
    if len(parts) == 1 and isinstance(parts[0], Placeholder) and not text:
        return tree.value_of(reading_of(parts[0]))
    return _text_of(parts)


def _text_of(parts: list[str | Placeholder]) -> tree.TreePart:
    return tree.text_of(part if isinstance(part, str) else reading_of(part) for part in parts)


def reading_of(placeholder: Placeholder) -> tree.TreePart:
    return tree.reading(placeholder.read, _unresolved(placeholder))


def _unresolved(placeholder: Placeholder) -> str:
    return f"failed to resolve {placeholder.expression}"


def emit_value(source: Source, field: Field, names: Names) -> str:
    """`compile_value`, written into a function that has `scope`. Gives the name of the value."""
    text = field.value
    whole = _INNERMOST.fullmatch(text) if type(text) is str and "$(" not in text else None
    if whole is not None:
        expression = _expression_of(whole, field, names)
        return _compiled(
            field, expression, lambda each: emit_expression(source, each, names.for_placeholder(field.path))
        )
    if not has_variables(text):
        return source.const(resolve_references(field))
    name = source.variable()
    source.line(f"{name} = {source.const(compile_value(field, names))}(scope)")
    return name


def fixed_message(field: Field) -> str | None:
    """The message, if it has no placeholder."""
    text: str = resolve_references(Field(field.text()))
    return None if "{{" in text else text


def compile_message(field: Field, names: Names) -> Callable[[Scope], str]:
    """A message never changes a verdict, so a placeholder that fails stays as it was written."""
    parts = split_template(Field(resolve_references(Field(field.text())), field.path), names.with_fallback())
    if all(isinstance(part, str) for part in parts):
        text = "".join(map(str, parts))
        return lambda _: text

    written = [part if isinstance(part, str) else f"{{{{ {part.expression} }}}}" for part in parts]
    readers = [(index, part.read) for index, part in enumerate(parts) if not isinstance(part, str)]

    def fill(scope: Scope) -> str:
        texts = written.copy()
        for index, read in readers:
            try:
                value, taint = scope.traced(read)
                is_short_text = type(value) is str and len(value) <= LONGEST_UNCOUNTED
                texts[index] = value if is_short_text and not taint else shown(filled_text(value, scope), taint)
            except EvaluationError:
                continue
            except Abort:
                # Past the deadline or the limit on text, each further placeholder would only add to the excess.
                if monotonic() > scope.deadline or scope.run.filled > MAX_CHARACTERS:
                    break
        return "".join(texts)

    return fill


def shown(value: Json, taint: int) -> str:
    """A value as a person may see it."""
    if taint & HIDDEN:
        return REDACTED
    text = as_text(value)
    return text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "..."


def compile_path(field: Field, names: Names, *, missing_is_null: bool = False) -> Reader:
    """A JMESPath expression over the rule's variables, written without braces. See `compile_expression`."""
    text, placeholders = extract_placeholders(field, names)
    return _reader(field, text, placeholders, names.at(field.path), missing_is_null)


def compile_list(field: Field, names: Names, *, missing_is_null: bool = False) -> Reader:
    """`compile_path`, where braces round the whole expression change nothing."""
    text, placeholders = extract_placeholders(field, names)
    whole = HOLE.fullmatch(text.strip())
    if whole:
        return placeholders[int(whole[1])].read
    return _reader(field, text, placeholders, names.at(field.path), missing_is_null)


def compile_filter(field: Field, names: Names) -> Callable[[Json, Scope], Json]:
    """A JMESPath expression over the data of a context entry."""
    return compile_filled(field, names, compile_query, compile_with_parameters)


def compile_filled(
    field: Field,
    names: Names,
    compile_text: Callable[[str], Callable[..., Json]],
    with_holes: Callable[..., Callable[..., Json]] = compile_spliced,
) -> Callable[..., Json]:
    """`compile_text` of an expression once its placeholders are filled. The result's last argument is the scope."""
    text, placeholders = extract_placeholders(field, names)
    if not placeholders:
        return _compiled(field, text, compile_text)
    return with_holes(text, [placeholder.read for placeholder in placeholders], compile_text)


def extract_placeholders(field: Field, names: Names) -> tuple[str, list[Placeholder]]:
    """The text with a hole for each outermost placeholder, and what the holes are numbered by."""
    placeholders: list[Placeholder] = []
    known: dict[str, Placeholder] = {}

    def extract(match: re.Match[str]) -> str:
        # `{{ @ }}` is as long as its place's path, so each of many must not be compiled anew.
        key = match[1].removeprefix("-").strip()
        if key not in known:
            known[key] = compile_one(_expression_of(match, field, names))
        placeholders.append(known[key])
        return hole(len(placeholders) - 1)

    def compile_one(text: str) -> Placeholder:
        written = HOLE.sub(lambda inner: f"{{{{ {placeholders[int(inner[1])].expression} }}}}", text)
        read = _reader(field, text, placeholders, names.for_placeholder(field.path))
        return Placeholder(written, read, text, by_hole(text, placeholders))

    text, count = field.text(), 1
    while count:
        text, count = _INNERMOST.subn(extract, text)
    return text, placeholders


def by_hole(text: str, placeholders: list[Placeholder]) -> dict[int, Placeholder]:
    """Those that have a hole in the text, by its number."""
    return {number: placeholders[number] for number in map(int, HOLE.findall(text))}


def _expression_of(placeholder: re.Match[str], field: Field, names: Names) -> str:
    # Kyverno's `{{- x }}` asks for no second scan, which is all that we ever do.
    text = placeholder[1].removeprefix("-").strip()
    return _own_place(field.path, names.own_root) if text == "@" else text


def _reader(
    field: Field, text: str, placeholders: list[Placeholder], names: Names, missing_is_null: bool = False
) -> Reader:
    if not HOLE.search(text):
        return _compiled(field, text, lambda each: compile_expression(each, names, missing_is_null=missing_is_null))
    _check_written_names(field, text, names)
    # A value may name a variable, and one that does not exist is then a missing key like any other.
    opened = names.opened()
    readers = [placeholder.read for placeholder in placeholders]
    # A member of such an entry is told by its name when the expression compiles.
    names_member = any(isinstance(read, EntryWithMembers) and name in text for name, read in names.entries.items())
    with_holes = compile_spliced if names_member else compile_with_parameters
    return with_holes(text, readers, lambda expression: compile_expression(expression, opened))


def _check_written_names(field: Field, text: str, names: Names) -> None:
    """An expression with holes compiles only when it runs, but the names that its author wrote out are known now."""
    try:
        compile_expression(with_stand_ins(text), names)
    except UnknownVariable as error:
        if STAND_IN not in str(error):
            raise field.error(str(error)) from None
    except (ExpressionError, EvaluationError):
        pass  # The real values may make it valid.


def _compiled(field: Field, text: str, compile_text: Callable[[str], T]) -> T:
    try:
        return compile_text(text)
    except UnknownVariable as error:
        raise field.error(f"in `{text}`: {error}") from None
    except ExpressionError as error:
        raise field.error(f"invalid expression `{text}`: {error}") from None


def _own_place(path: FieldPath, root: str) -> str:
    """What `{{ @ }}` means: the field of the object that the placeholder is written over."""
    for start, part in enumerate(path):
        if part in ("pattern", "patchStrategicMerge", "anyPattern"):
            steps = path[start + (2 if part == "anyPattern" else 1) :]
            return root + "".join(
                f".{orjson.dumps(without_anchor(step)).decode()}" if isinstance(step, str) else f"[{step}]"
                for step in steps
            )
    return root


def _naming_errors(placeholder: Placeholder) -> Reader:
    read = placeholder.read

    def named(scope: Scope) -> Json:
        try:
            return read(scope)
        except EvaluationError as error:
            error.within(_unresolved(placeholder))
            raise

    return named
