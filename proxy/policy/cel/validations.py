"""Validations with their messages, and audit annotations: the body of every CEL kind that validates."""

import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from functools import cached_property
from typing import Final

from proxy.documents.fields import Field
from proxy.lang.cel.emitter import read_once
from proxy.model.errors import EvaluationError, LookupFailed
from proxy.model.result import PASS, Outcome, Status
from proxy.model.rule import Body
from proxy.model.scope import Scope
from proxy.model.taint import REDACTED, error_text
from proxy.policy.cel.expressions import Expressions, Rewrite
from proxy.policy.cel.messages import text_reader

_REASONS: Final = ("Invalid", "Unauthorized", "Forbidden", "RequestEntityTooLarge")
_LONGEST_KEY: Final = 63
_LONGEST_QUOTED: Final = 120


class _Validation:
    def __init__(self, field: Field, expressions: Expressions, rewrite: Rewrite, default_message: str) -> None:
        field.only("expression", "message", "messageExpression", "reason")
        field["reason"].choice(*_REASONS, default="Invalid")
        self.expression = expressions.check(field["expression"], bool, rewrite=rewrite)
        self._message = rewrite(field["message"].text()).strip() or default_message
        computed = field["messageExpression"]
        self._computed = expressions.check(computed, str, rewrite=rewrite) if computed.text().strip() else None

    @cached_property
    def _compute(self) -> Callable[[Scope], str]:
        return text_reader(self._computed) if self._computed else lambda _: ""

    def message(self, scope: Scope) -> str:
        """The fixed message stands in for one that fails, is empty or is hidden altogether."""
        with suppress(EvaluationError):
            text = self._compute(scope).strip()
            if text and not (text == REDACTED and self._message):
                return text
        return self._message or f"failed expression: {self.expression.text.strip()}"

    def locate(self, error: EvaluationError) -> None:
        text = " ".join(self.expression.text.split())
        text = text if len(text) <= _LONGEST_QUOTED else f"{text[:_LONGEST_QUOTED]}..."
        error.within(f"expression '{text}' resulted in error")


class Validations:
    def __init__(
        self,
        validations: Field,
        annotations: Field,
        expressions: Expressions,
        rewrite: Rewrite = str,
        message: str = "",
    ) -> None:
        """`message` is for the validations that have none."""
        self._validations = [_Validation(field, expressions, rewrite, message) for field in validations]
        self._annotations = {
            _annotation_key(field, expressions.env.policy.name): expressions.check(
                field["valueExpression"], str, type(None), rewrite=rewrite
            )
            for field in annotations
        }
        if len(self._annotations) < len(list(annotations)):
            raise annotations.error("two audit annotations have the same key")

    def body(self, *, annotations_must_work: bool = False) -> Body:
        """The first validation that is false decides. An annotation that fails is left out.

        Kyverno computes annotations only for a violation, so they may rely on one. Kubernetes' policies may not.
        """
        inline = read_once(each.expression.node for each in self._validations)
        tests = [(each.expression.reader(boolean=True, inline=inline), each) for each in self._validations]
        readers = {key: text_reader(expression) for key, expression in self._annotations.items()}

        def annotations(scope: Scope, *, must_work: bool) -> Mapping[str, str]:
            texts = {}
            for key, read in readers.items():
                with nullcontext() if must_work else suppress(EvaluationError):
                    if text := read(scope).strip():
                        texts[key] = text
            return texts

        def run(scope: Scope) -> Outcome:
            for test, validation in tests:
                try:
                    if test(scope):
                        continue
                except EvaluationError as error:
                    validation.locate(error)
                    raise
                # An annotation's error must not turn a denial into an ignored error.
                return Outcome(Status.FAIL, validation.message(scope), annotations=annotations(scope, must_work=False))
            return (
                Outcome(Status.PASS, annotations=annotations(scope, must_work=annotations_must_work))
                if readers
                else PASS
            )

        return run


def require_some(validations: Field, annotations: Field) -> None:
    """Only a ValidatingPolicy may be empty."""
    if not list(validations) and not list(annotations):
        raise validations.error("at least one validation or audit annotation is required")


def _annotation_key(field: Field, policy: str) -> str:
    """The API server puts our webhook's name and a slash in front, so the policy's name is joined with a dot."""
    key = field.only("key", "valueExpression")["key"].required().text()
    if len(key) > _LONGEST_KEY or not re.fullmatch("[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?", key):
        raise field["key"].error(f'"{key}" is not a name of at most {_LONGEST_KEY} letters, digits, "-", "_" and "."')
    return f"{policy}.{key}"[-_LONGEST_KEY:].lstrip("-_.")


def failing_on_errors(body: Body) -> Body:
    """Kubernetes' way under `failurePolicy: Fail`, which `validate.cel` shares: an expression's error is a failure."""

    def run(scope: Scope) -> Outcome | None:
        try:
            return body(scope)
        except LookupFailed:
            raise
        except EvaluationError as error:
            return Outcome(Status.FAIL, error_text(error, scope.run.taint))

    return run
