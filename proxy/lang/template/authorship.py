"""Who wrote the text of a template, an expression or a loop's element: the requester, the policy's author, or both."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Final

from proxy.documents.fields import Field
from proxy.lang.jmespath import analysis
from proxy.lang.jmespath.errors import ExpressionError
from proxy.lang.jmespath.syntax import JmesPathNode, parse
from proxy.lang.template.flow import Flow
from proxy.lang.template.masking import (
    AUTHORS,
    REQUESTERS,
    Holds,
    TextAuthorship,
    any_given,
    gathered,
    mask,
    mask_key,
    mixed,
    or_null,
    written_by_author,
)
from proxy.lang.template.nested import STAND_IN, as_text, compile_spliced, filled_text, with_stand_ins
from proxy.lang.template.placeholders import Placeholder, by_hole, compile_tree, extract_placeholders, split_template
from proxy.lang.template.variables import Names
from proxy.model.errors import EvaluationError
from proxy.model.scope import Reader, Scope
from proxy.values.json import Json

Part = tuple[TextAuthorship, Reader]
"""A value's authorship, and its reader."""

_HOLE_NUMBER: Final = re.compile(STAND_IN + "([0-9]{6})")
_DATA: Final = "\ud800data"
"""The variable that stands for the data of a context entry. No policy can write this name."""


def requesters_parts(field: Field, names: Names) -> list[Reader]:
    """For each placeholder that may give the requester's text, a reader of its value without the author's patterns."""
    return [who.masked_reader(read) for who, read in _placeholders(field, names) if Holds.REQUESTERS_TEXT in who.holds]


def requesters_inputs(field: Field, names: Names) -> list[Reader]:
    """Readers of the requester's values that go into the field. One that is absent gives null."""
    return [each for who, read in _placeholders(field, names) for each in who.input_readers(read)]


def held_by(field: Field, names: Names) -> Holds:
    return _together(
        [
            _of_placeholder(part, names).holds if type(part) is Placeholder else written_by_author(part)
            for part in _parts(field, names)
        ]
    )


def of_value(field: Field, names: Names) -> TextAuthorship:
    """For a tree that `compile_tree` reads."""
    holds = held_by(field, names)
    if not holds.is_mixed:
        return TextAuthorship(holds)
    return mixed(holds, compile_tree(field, names), _masked_tree(field, names), requesters_inputs(field, names))


def of_path(field: Field, names: Names, read: Reader) -> TextAuthorship:
    """For an expression that `compile_path` reads."""
    return _of_field(field, names, read, parse)


def of_list(field: Field, names: Names, read: Reader) -> TextAuthorship:
    """For an expression that `compile_list` reads."""
    parts = split_template(Field(field.text().strip(), field.path), names)
    if len(parts) == 1 and isinstance(parts[0], Placeholder):
        return _of_placeholder(parts[0], names)
    return of_path(field, names, read)


def of_filter(field: Field, names: Names, read: Reader, data: Part | None = None) -> TextAuthorship:
    """For an expression that `compile_filter` reads. Without `data` it filters a lookup, which is not made again."""

    def parse_filter(text: str) -> JmesPathNode:
        return JmesPathNode("pipe", (JmesPathNode("field", (), _DATA), parse(text)))

    who, read_data = data or (AUTHORS, lambda _: None)
    masked = None if data else AUTHORS.masked_reader(read)
    return _of_field(field, names.with_entry(_DATA, read_data, who), read, parse_filter, masked)


def of_fallback(first: Part, fallback: Part, read: Reader) -> TextAuthorship:
    """For a value that is the first, or the fallback if that is null or fails."""
    holds = first[0].holds | fallback[0].holds
    if not holds.is_mixed:
        return _unmixed(holds)
    of_first, otherwise = or_null(first[0].masked_reader(first[1])), fallback[0].masked_reader(fallback[1])
    inputs = [each for who, reader in (first, fallback) for each in who.input_readers(reader)]
    return mixed(holds, read, lambda scope: otherwise(scope) if (value := of_first(scope)) is None else value, inputs)


def of_element(items: TextAuthorship, level: int) -> TextAuthorship:
    """For the element of the loop at this level, whose list has the given authorship."""
    read_masked = items.masked
    if read_masked is None:
        return items

    def of_this_run(scope: Scope) -> tuple[list[Json], bool]:
        """The masked list, and whether the requester had a part in it. Each run of a loop has its own `Element`."""
        run = scope.run
        kept, _ = run.entries.get(of_this_run, (None, 0))
        if kept is None or kept[0] is not run.elements[level]:
            masked = or_null(read_masked)(scope)
            kept = run.elements[level], masked if type(masked) is list else [masked], any_given(items.inputs, scope)
            run.keep_entry(of_this_run, kept, 0)
        return kept[1], kept[2]

    def read(scope: Scope) -> Json:
        return scope.run.elements[level].value

    def masked_element(scope: Scope) -> Json:
        masked, index = of_this_run(scope)[0], scope.run.elements[level].index
        return masked[index] if index < len(masked) else None

    return mixed(items.holds, read, masked_element, [lambda scope: read(scope) if of_this_run(scope)[1] else None])


def _unmixed(holds: Holds) -> TextAuthorship:
    return REQUESTERS if Holds.REQUESTERS_TEXT in holds else AUTHORS


def _together(several: Sequence[Holds]) -> Holds:
    return reduce(or_, several, Holds.NOTHING)


def _of_placeholder(placeholder: Placeholder, names: Names) -> TextAuthorship:
    names = _unchecked(names).for_placeholder()
    return _of_expression(placeholder.text, placeholder.inner, names, placeholder.read, parse)


def _of_field(
    field: Field, names: Names, read: Reader, parse_text: Callable[[str], JmesPathNode], masked: Reader | None = None
) -> TextAuthorship:
    names = _unchecked(names)
    text, placeholders = extract_placeholders(Field(field.text()), names)
    return _of_expression(text, by_hole(text, placeholders), names, read, parse_text, masked)


def _unchecked(names: Names) -> Names:
    """What an expression reads was checked and recorded when it compiled."""
    return replace(names.opened().with_fallback(), recorder=None)


def _of_expression(
    text: str,
    inner: Mapping[int, Placeholder],
    names: Names,
    read: Reader,
    parse_text: Callable[[str], JmesPathNode],
    masked: Reader | None = None,
) -> TextAuthorship:
    of_inner = {number: _of_placeholder(placeholder, names) for number, placeholder in inner.items()}
    flowing: set[int] = set()

    def of_literal(value: Json) -> Holds:
        numbers = of_inner.keys() & map(int, _HOLE_NUMBER.findall(as_text(value)))
        flowing.update(numbers)
        return _together([written_by_author(value), *(of_inner[number].holds for number in numbers)])

    try:
        tree = parse_text(with_stand_ins(text))
    except (ExpressionError, EvaluationError):
        # The placeholders write a part of the syntax, so only their values tell what it reads.
        holds, flowing = Holds.REQUESTERS_TEXT | Holds.PATTERNS, set(of_inner)
    else:
        flow = Flow(tree, names, of_literal)
        holds = flow.holds or _of_choice(tree, names)
        if not holds.is_mixed:
            return _unmixed(holds)
        if not inner:
            return mixed(holds, read, flow.masked_reader(), flow.input_readers())
    theirs = [(of_inner[each], inner[each].read) for each in flowing if Holds.REQUESTERS_TEXT in of_inner[each].holds]
    # A filled literal may be the requester's, so no larger node that has one is masked as a whole.
    of_filled = (lambda _: holds) if theirs else written_by_author

    def when_filled(compile_flow: Callable[[Flow], Reader]) -> Reader:
        readers = {number: placeholder.read for number, placeholder in inner.items()}
        return compile_spliced(text, readers, lambda filled: compile_flow(Flow(parse_text(filled), names, of_filled)))

    own_input = when_filled(lambda flow: gathered(flow.input_readers()))
    return _with_inner_parts(holds, read, masked or when_filled(Flow.masked_reader), own_input, theirs)


def _of_choice(tree: JmesPathNode, names: Names) -> Holds:
    """A number, a verdict or a plain word is the requester's if the request decides it."""
    variables = (names.authorship(node.value) for node in analysis.walk(tree) if node.kind == "field")
    return Holds.REQUESTERS_TEXT if REQUESTERS in variables else Holds.NOTHING


def _with_inner_parts(
    holds: Holds, read: Reader, masked: Reader, own_input: Reader, theirs: list[Part]
) -> TextAuthorship:
    """A filled literal is masked whole, which is right only if the requester put no pattern or escape in it."""
    parts = [who.masked_reader(reader) for who, reader in theirs]

    def compute_masked(scope: Scope) -> Json:
        values = [part(scope) for part in parts]
        return masked(scope) if mask(values, scope) == values and "\\" not in "".join(map(as_text, values)) else None

    inputs = [each for who, reader in theirs for each in who.input_readers(reader)]
    return mixed(holds, read, compute_masked, [or_null(own_input), *inputs])


def _masked_tree(field: Field, names: Names, mask_text: Callable[[str], str] = mask) -> Reader:
    value = field.value
    if type(value) is list:
        items = [_masked_tree(item, names) for item in field]
        return lambda scope: [item(scope) for item in items]
    if type(value) is dict:
        pairs = [
            (_masked_tree(Field(key, field[key].path), names, mask_key), _masked_tree(field[key], names))
            for key in value
        ]
        return lambda scope: {as_text(key(scope)): child(scope) for key, child in pairs}
    if type(value) is not str:
        return lambda _: value
    parts = [
        mask_text(part) if isinstance(part, str) else _of_placeholder(part, names).masked_reader(part.read)
        for part in split_template(field, names)
    ]
    if len(parts) == 1 and not isinstance(parts[0], str):
        return parts[0]
    return lambda scope: "".join(part if isinstance(part, str) else filled_text(part(scope), scope) for part in parts)


def _placeholders(field: Field, names: Names) -> list[Part]:
    return [(_of_placeholder(part, names), part.read) for part in _parts(field, names) if isinstance(part, Placeholder)]


def _parts(field: Field, names: Names) -> list[str | Placeholder]:
    if type(field.value) is str:
        return split_template(field, names)
    if type(field.value) is dict:
        keys = [
            part for key in field.value if "{{" in key for part in split_template(Field(key, field[key].path), names)
        ]
        return keys + [part for key in field.value for part in _parts(field[key], names)]
    return [part for item in field for part in _parts(item, names)] if type(field.value) is list else []
