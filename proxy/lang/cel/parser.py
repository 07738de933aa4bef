"""CEL's grammar, by recursive descent."""

from typing import Final

from proxy.lang.cel.errors import CompileError
from proxy.lang.cel.lexer import Token, tokenize
from proxy.lang.cel.syntax import Form, Syntax
from proxy.lang.cel.values import INT_MAX, INT_MIN

MAX_NESTING: Final = 64

_PRECEDENCE: Final = {
    "||": 1,
    "&&": 2,
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">=", "in"), 3),
    **dict.fromkeys("+-", 4),
    **dict.fromkeys("*/%", 5),
}
_RESERVED: Final = frozenset(
    {"as", "break", "const", "continue", "else", "for", "function", "if", "import", "let", "loop", "package"}
    | {"namespace", "return", "var", "void", "while"}
)


def parse(text: str) -> Syntax:
    parser = _CelParser(tokenize(text))
    tree = parser.expression()
    parser.expect("end", "an operator or the end")
    return tree


class _CelParser:
    def __init__(self, tokens: list[Token]) -> None:
        self._tokens = iter(tokens)
        self._next = next(self._tokens)
        self._nesting = 0

    def _take(self) -> Token:
        token = self._next
        self._next = next(self._tokens, token)
        return token

    def _accept(self, kind: str) -> bool:
        found = self._next.kind == kind
        if found:
            self._take()
        return found

    def expect(self, kind: str, wanted: str = "") -> Token:
        if self._next.kind != kind:
            raise _unexpected(self._next, wanted or f"'{kind}'")
        return self._take()

    def expression(self) -> Syntax:
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            raise CompileError(f"the expression is nested more than {MAX_NESTING} levels deep", self._next.at)
        node = self._binary(1)
        branches = []
        while self._next.kind == "?":
            at = self._take().at
            branches.append((at, node, self._binary(1)))
            self.expect(":")
            node = self._binary(1)
        for at, condition, chosen in reversed(branches):
            node = Syntax(Form.CALL, at, "?:", condition, chosen, node)
        self._nesting -= 1
        return node

    def _binary(self, least: int) -> Syntax:
        node = self._unary()
        while (precedence := _PRECEDENCE.get(self._next.kind, 0)) >= least:
            operator = self._take()
            operands = [node, self._binary(precedence + 1)]
            # A long chain of && or || stays flat, and so within the limit on height.
            while operator.kind in ("&&", "||") and self._accept(operator.kind):
                operands.append(self._binary(precedence + 1))
            node = Syntax(Form.CALL, operator.at, operator.kind, *operands)
        return node

    def _unary(self) -> Syntax:
        first, count = self._next, 0
        while first.kind in ("!", "-") and self._accept(first.kind):
            count += 1
        if first.kind == "-" and count == 1 and type(self._next.value) in (int, float):
            return self._member(_number(-self._take().value, first.at))
        node = self._member(self._primary())
        return Syntax(Form.CALL, first.at, first.kind, node) if count % 2 else node

    def _member(self, node: Syntax) -> Syntax:
        while True:
            at = self._next.at
            if self._accept("."):
                optional = self._accept("?")
                field = self._field()
                if not optional and field.kind == "name" and self._accept("("):
                    node = Syntax(Form.METHOD, field.at, field.value, node, *self._arguments())
                else:
                    node = Syntax(Form.TRY_SELECT if optional else Form.SELECT, field.at, field.value, node)
            elif self._accept("["):
                node = Syntax(Form.CALL, at, "[?]" if self._accept("?") else "[]", node, self.expression())
                self.expect("]")
            elif self._next.kind == "{" and node.dotted:
                self._take()
                optionals, parts = self._entries(named=True)
                node = Syntax(Form.STRUCT, node.at, (node.dotted, optionals), *parts)
            else:
                return node

    def _field(self) -> Token:
        return self._take() if self._next.kind == "quoted" else self.expect("name", "a field name")

    def _primary(self) -> Syntax:
        token = self._take()
        if token.kind == "literal":
            return _number(token.value, token.at)
        if token.kind == "-" and type(self._next.value) in (int, float):
            return _number(-self._take().value, token.at)
        if token.kind == "(":
            node = self.expression()
            self.expect(")")
            return node
        if token.kind == "[":
            return self._list(token.at)
        if token.kind == "{":
            optionals, parts = self._entries(named=False)
            return Syntax(Form.MAP, token.at, optionals, *parts)
        if token.kind == ".":
            token = self._take()
        if token.kind != "name":
            raise _unexpected(token, "a value")
        if token.value in _RESERVED:
            raise CompileError(f"'{token.value}' is a reserved word", token.at)
        if self._accept("("):
            return Syntax(Form.CALL, token.at, token.value, *self._arguments())
        return Syntax(Form.NAME, token.at, token.value)

    def _arguments(self) -> list[Syntax]:
        if self._accept(")"):
            return []
        arguments = [self.expression()]
        while self._accept(","):
            arguments.append(self.expression())
        self.expect(")", "',' or ')'")
        return arguments

    def _list(self, at: int) -> Syntax:
        optionals, items = [], []
        while not self._accept("]"):
            optionals.append(self._accept("?"))
            items.append(self.expression())
            if self._next.kind != "]":
                self.expect(",", "',' or ']'")
        return Syntax(Form.LIST, at, tuple(optionals), *items)

    def _entries(self, *, named: bool) -> tuple[tuple[bool, ...], list[Syntax]]:
        optionals, parts = [], []
        while not self._accept("}"):
            optionals.append(self._accept("?"))
            parts.append(Syntax(Form.LITERAL, self._next.at, self._field().value) if named else self.expression())
            self.expect(":")
            parts.append(self.expression())
            if self._next.kind != "}":
                self.expect(",", "',' or '}'")
        return tuple(optionals), parts


def _number(value: object, at: int) -> Syntax:
    """A literal. Only with its sign can an integer's range be judged."""
    if type(value) is int and not INT_MIN <= value <= INT_MAX:
        raise CompileError("the number is out of range", at)
    return Syntax(Form.LITERAL, at, value)


def _unexpected(token: Token, wanted: str) -> CompileError:
    found = {"end": "the end", "literal": "a literal"}.get(token.kind, f"'{token.value}'")
    return CompileError(f"expected {wanted}, found {found}", token.at)
