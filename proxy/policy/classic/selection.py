"""The fields with which a classic rule names other objects. Any of them may hold variables."""

from collections.abc import Callable

from proxy.documents.fields import Field
from proxy.lang.template.nested import filled_text
from proxy.lang.template.placeholders import compile_value, has_variables, split_template
from proxy.model.errors import EvaluationError
from proxy.model.lookup import HOLE
from proxy.model.scope import Scope
from proxy.policy.environment import Environment
from proxy.rules.patch.taint import read_for_patch
from proxy.values.json import Json
from proxy.values.kubernetes.selector import from_label_selector, label_terms_of

_OPERATORS = {
    "In": "{key} in ({values})",
    "NotIn": "{key} notin ({values})",
    "Exists": "{key}",
    "DoesNotExist": "!{key}",
}


class NamePart:
    """A kind, a namespace or a name. It shows in Events and logs, so no secret may enter it."""

    def __init__(self, field: Field, env: Environment) -> None:
        self._parts = split_template(field, env.names)
        self._label = field.path[-1]
        self.outline = "".join(part if isinstance(part, str) else HOLE for part in self._parts)

    def __call__(self, scope: Scope) -> str:
        return read_for_patch(self._fill, scope) if HOLE in self.outline else self.outline

    def _fill(self, scope: Scope) -> str:
        texts = []
        for part in self._parts:
            try:
                value = part if isinstance(part, str) else part.read(scope)
                if value is None or type(value) in (dict, list):
                    raise EvaluationError("a variable gives no text")
            except EvaluationError as error:
                error.within(f"failed to resolve the {self._label}")
                raise
            texts.append(filled_text(value, scope))
        return "".join(texts)


def compile_selector(field: Field, env: Environment) -> Callable[[Scope], str]:
    """Gives a label selector in the form of a query."""
    if not has_variables(field.value):
        try:
            text = _as_query(field.value)
        except ValueError as error:
            raise field.error(str(error)) from None
        return lambda _: text
    read = compile_value(field, env.names)

    def fill(scope: Scope) -> str:
        try:
            return _as_query(read_for_patch(read, scope))
        except ValueError as error:
            raise EvaluationError("the selector is malformed", str(error)) from None

    return fill


def _as_query(selector: Json) -> str:
    from_label_selector(selector)  # It refuses any value that could add a term.
    terms = label_terms_of(selector)
    return ",".join(_OPERATORS[term.operator].format(key=term.key, values=",".join(term.values)) for term in terms)
