"""Placeholders that are only an expression's strings or fields. It then compiles once, and not once for each value."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Final

from proxy.lang.jmespath.errors import ExpressionError, MissingKey
from proxy.lang.jmespath.syntax import HOLE, MAX_LENGTH, TOO_LONG, hole
from proxy.lang.template import tree_source as tree
from proxy.lang.template.nested import TOKEN, compile_spliced, hide_key, invalid_once_filled
from proxy.model.scope import Reader, Scope
from proxy.values.json import Json

_UNESCAPED_NAME: Final = re.compile(r'"[^\\\x00-\x1f]*"')
_STRING_LITERAL: Final = re.compile(r"""`"([^\\\x00-\x1f"'`]*)"`""")
_BARE_FIELD: Final = re.compile(rf"(?<=\.){HOLE.pattern}(?![\w\ud800])")


def compile_with_parameters(
    text: str, readers: Sequence[Reader], compile_text: Callable[[str], Callable[..., Json]]
) -> Callable[..., Json]:
    """Like `compile_spliced`, which is left with the expressions whose syntax depends on the values."""
    try:
        quoted, bare_holes = _with_plain_quotes(text)
        expression, parameters = _parameters_of(quoted)
        evaluate = compile_text(expression)
    except ExpressionError:
        return compile_spliced(text, readers, compile_text)
    read_texts = tree.reader_of(tree.list_of(tree.text_of(_pieces(each, readers)) for each in parameters))
    bare = [position for position, each in enumerate(parameters) if each in bare_holes]
    spliced = _spliced_from_texts(expression, len(parameters), bare, compile_text) if bare else evaluate

    def fill_and_evaluate(*arguments: Json) -> Json:
        scope = arguments[-1]
        try:
            texts = read_texts(scope)
            if scope.run.filled and sum(map(len, texts)) > MAX_LENGTH:
                raise invalid_once_filled(TOO_LONG)
            # Outside quotes, a value may be a path of several steps.
            has_path = bare and any("." in texts[position] or "[" in texts[position] for position in bare)
            return scope.run.with_texts(texts, spliced if has_path else evaluate, arguments)
        except MissingKey as error:
            hide_key(error)
            raise

    return fill_and_evaluate


def _spliced_from_texts(
    expression: str, count: int, bare: list[int], compile_text: Callable[[str], Callable[..., Json]]
) -> Callable[..., Json]:
    """To read the placeholders again would double the work at each level of nesting."""
    unquoted = {f'"{hole(number)}"': hole(number) for number in bare}
    text = "".join(unquoted.get(token, token) for token in TOKEN.split(expression))
    return compile_spliced(text, [partial(_text_at, number) for number in range(count)], compile_text)


def _text_at(number: int, scope: Scope) -> str:
    return scope.run.texts[number]


def _with_plain_quotes(text: str) -> tuple[str, set[str]]:
    """The expression with quotes round each hole that is a whole field, and those holes."""
    tokens, bare_holes = TOKEN.split(text), set[str]()
    for position, token in enumerate(tokens):
        if position % 2 == 0:
            bare_holes.update(found[0] for found in _BARE_FIELD.finditer(token))
            tokens[position] = _BARE_FIELD.sub(r'"\g<0>"', token)
        elif string := _STRING_LITERAL.fullmatch(token):
            tokens[position] = f"'{string[1]}'"
    return "".join(tokens), bare_holes


def _parameters_of(text: str) -> tuple[str, list[str]]:
    """The expression with one numbered hole for each string or quoted name that had any, and the text of each."""
    tokens, parameters = TOKEN.split(text), list[str]()
    for position, token in enumerate(tokens):
        if not HOLE.search(token):
            continue
        is_string = token[0] == "'"
        # An escape could spell a hole that the author's braces did not make.
        if position % 2 == 0 or not (is_string or _UNESCAPED_NAME.fullmatch(token)) or "\\u" in text:
            raise ExpressionError("a placeholder stands outside plain quotes")
        tokens[position] = token[0] + hole(len(parameters)) + token[0]
        parameters.append(token[1:-1].replace("\\'", "'") if is_string else token[1:-1])
    return "".join(tokens), parameters


def _pieces(text: str, readers: Sequence[Reader]) -> list[str | tree.TreePart]:
    pieces = enumerate(HOLE.split(text))
    return [tree.read_by(readers[int(piece)]) if position % 2 else piece for position, piece in pieces]
