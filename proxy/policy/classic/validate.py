"""The bodies of validate rules, and the words of their failures."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Final, TypeVar

from proxy.documents.fields import Fault, Field
from proxy.lang.codegen import Source
from proxy.lang.inline import InlineReader
from proxy.lang.template.placeholders import compile_message, fixed_message, shown
from proxy.model.errors import EvaluationError
from proxy.model.result import PASS, Outcome, failure, skip
from proxy.model.rule import Body
from proxy.model.run import Element
from proxy.model.scope import Reader, Scope
from proxy.model.taint import HIDDEN
from proxy.policy.classic.foreach import LOOP_FIELDS, Loop
from proxy.policy.environment import Environment
from proxy.rules.conditions.compiler import Conditions
from proxy.rules.pattern.compiler import compile_pattern_rule
from proxy.rules.pattern.mismatch import Mismatch
from proxy.values.json import Json

T = TypeVar("T")

ACTION_FIELDS: Final = ("failureAction", "failureActionOverrides", "allowExistingViolations")
_CHECKS: Final = ("deny", "pattern", "anyPattern", "foreach")

_PLACE: Final = attrgetter("skip", "steps")
_LONGEST_KEPT: Final = 1024
_MOST_KEPT: Final = 512
_worded: Final[dict[object, Outcome]] = {}
"""The wording of recent mismatches, for all rules together. Each request is still matched."""


def compile_validation(rule: Field, env: Environment) -> Body:
    field = rule["validate"]
    if field["manifests"].value:
        advice = "manifests is not supported; verify the files before they are applied, as with `cosign verify-blob`"
        raise field["manifests"].error(advice, Fault.UNSUPPORTED)
    field.only("message", *ACTION_FIELDS, *_CHECKS, "podSecurity", "cel", unsupported=("manifests", "assert"))
    kind = _chosen(field, (*_CHECKS, "podSecurity", "cel"))
    if kind == "podSecurity":
        from proxy.policy.classic.pod_security import compile_pod_security

        return compile_pod_security(field["podSecurity"], env)
    if kind == "cel":
        from proxy.policy.cel.rule import compile_cel_validation

        return compile_cel_validation(field, rule, env)
    body = _ValidateCompiler(rule["name"].text(), field["message"], env, ()).body(field, kind)
    return body.compiled if isinstance(body, InlineReader) else body


def _chosen(field: Field, kinds: Sequence[str]) -> str:
    present = [kind for kind in kinds if field[kind]]
    if len(present) != 1:
        found = f", but has {' and '.join(present)}" if present else ""
        raise field.error(f"it needs exactly one of {', '.join(kinds)}{found}")
    return present[0]


class _ValidateCompiler:
    def __init__(self, rule: str, message: Field, env: Environment, scoped: tuple[int, ...], prefix: str = "") -> None:
        """`scoped` lists the enclosing loops whose element a pattern may apply to, innermost first.

        `prefix` is what those loops put before the message of a failure.
        """
        self._prefix = prefix
        self._rule = rule
        self._message_field = message
        self._env = env
        self._scoped = scoped

    def body(self, field: Field, kind: str) -> Body:
        if kind == "foreach":
            return self._foreach(field[kind])
        message, fixed = compile_message(self._message_field, self._env.names), fixed_message(self._message_field)
        if kind == "deny":
            return self._deny(field[kind].only("conditions"), message, fixed)
        if kind == "pattern":
            return self._pattern(field[kind], PASS, self._conclusion(message, fixed))
        return self._any_pattern(field[kind], self._conclusion(message, fixed))

    def _deny(self, field: Field, message: Callable[[Scope], str], fixed: str | None) -> Body:
        conditions = Conditions(field["conditions"], self._env.names)
        prefix, fallback = self._prefix, f"validation error: rule {self._rule} failed"
        if fixed is not None and not conditions.has_messages:
            return conditions.choice(failure(prefix + (fixed or fallback)), PASS)

        def denied(scope: Scope) -> Outcome:
            text = "; ".join(filter(None, [message(scope), *conditions.reasons(scope, True)]))
            return failure(prefix + (text or fallback))

        return conditions.choice(denied, PASS)

    def _pattern(self, field: Field, matched: T, conclude: Callable[[Scope, Mismatch], T]) -> Callable[[Scope], T]:
        names = self._env.names
        subject = _subject_reader(self._scoped) if self._scoped else None
        if not names.explain:
            return compile_pattern_rule(field, names, subject, matched, conclude)
        name = "pattern" if field.path[-1] == "pattern" else f"anyPattern[{field.path[-1]}]"
        test: Callable[[Scope], Mismatch | None] = compile_pattern_rule(field, names, subject, None, _as_it_is)

        def explained(scope: Scope) -> T:
            mismatch = test(scope)
            scope.trace.append(f"{name} {'matches' if mismatch is None else self._account(mismatch, scope)}")
            return matched if mismatch is None else conclude(scope, mismatch)

        return explained

    def _any_pattern(self, field: Field, conclude: Callable[..., Outcome | None]) -> Body:
        tests: list[Callable[[Scope], Mismatch | None]] = [self._pattern(item, None, _as_it_is) for item in field]
        if not tests:
            raise field.error("it needs at least one pattern")

        def run(scope: Scope) -> Outcome | None:
            mismatches = []
            for test in tests:
                mismatch = test(scope)
                if mismatch is None:
                    return PASS
                mismatches.append(mismatch)
            return conclude(scope, mismatches[0], mismatches)

        return run

    def _conclusion(self, message: Callable[[Scope], str], fixed: str | None) -> Callable[..., Outcome | None]:
        rule, scoped, path = self._rule, self._scoped, self._path
        opening = None if fixed is None else self._prefix + _opening(fixed)

        def worded(scope: Scope, first: Mismatch, numbered: Sequence[Mismatch]) -> Outcome:
            if numbered:
                failed = [(index, each) for index, each in enumerate(numbered) if not each.skip]
                places = " ".join(
                    [f"rule {rule}[{index}] failed at path {path(each, scope)}" for index, each in failed]
                )
            else:
                places = "" if first.skip else f"rule {rule} failed at path {path(first, scope)}"
            if not places:
                return skip(f"conditional anchor mismatch at path {path(first, scope)}")
            return failure((opening or self._prefix + _opening(message(scope))) + places)

        def conclude(scope: Scope, first: Mismatch, numbered: Sequence[Mismatch] = ()) -> Outcome | None:
            """`numbered` has the mismatch of each pattern of an `anyPattern`."""
            if scope.request.operation == "DELETE" and pattern_subject(scope, scoped) is None:
                return None
            if opening is None or scope.run.taint or (scoped and self._subject_taint(scope)):
                return worded(scope, first, numbered)
            # The words now follow from the places alone, and most objects that fail a rule fail at the same few.
            key = opening, rule, tuple(map(_PLACE, numbered)) if numbered else _PLACE(first)
            return _worded.get(key) or _keep_words(key, worded(scope, first, numbered))

        return conclude

    def _foreach(self, field: Field) -> Body:
        loops = [self._loop(item.only(*_CHECKS, *(set(LOOP_FIELDS) - {"order"}))) for item in field]
        if len(loops) == 1:
            return loops[0]

        def run(scope: Scope) -> Outcome | None:
            verdict = None
            stop: EvaluationError | None = None
            for loop in loops:
                try:
                    outcome = loop(scope)
                except EvaluationError as error:
                    stop = stop or error.with_traceback(None)
                    continue
                if outcome is PASS:
                    verdict = PASS
                elif outcome is not None:
                    return outcome
            if stop is not None:
                raise stop
            return verdict

        return run

    def _loop(self, field: Field) -> Body:
        def compile_visit(env: Environment) -> Body:
            scoped, prefix = loop_scopes(field, self._env, self._scoped), f"{self._prefix}validation failure: "
            inner = _ValidateCompiler(self._rule, self._message_field, env, scoped, prefix)
            return inner.body(field, _chosen(field, _CHECKS))

        return Loop(field, self._env, compile_visit).run

    def _subject_taint(self, scope: Scope) -> int:
        element = _subject_element(scope, self._scoped)
        return 0 if element is None else element.taint

    def _path(self, mismatch: Mismatch, scope: Scope) -> str:
        fetched_subject = bool(self._subject_taint(scope) & HIDDEN)
        return mismatch.shown_path(
            hide_keys=fetched_subject or bool(scope.run.taint & HIDDEN), hide_indices=fetched_subject
        )

    def _account(self, mismatch: Mismatch, scope: Scope) -> str:
        what = "is skipped by the anchor" if mismatch.skip else "fails"
        found = "nothing" if mismatch.found is None else shown(mismatch.found, self._subject_taint(scope))
        wanted = shown(mismatch.expected, scope.run.taint)
        return f"{what} at {self._path(mismatch, scope)}: expected {wanted}, found {found}"


def loop_scopes(loop: Field, env: Environment, outer: tuple[int, ...]) -> tuple[int, ...]:
    """The levels of the loops whose element a pattern inside this one may apply to, innermost first."""
    return (env.names.loops, *outer) if loop["elementScope"].flag(True) else outer


def pattern_subject(scope: Scope, scoped: tuple[int, ...]) -> Json:
    """What a pattern applies to."""
    element = _subject_element(scope, scoped)
    return scope.object if element is None else element.value


def _subject_reader(scoped: tuple[int, ...]) -> Reader:
    def emit(source: Source) -> str:
        value = source.assign(f"scope.run.elements[{scoped[0]:d}].value")
        outer = f"{source.const(pattern_subject)}(scope, {source.const(scoped)})"
        source.line(f"if type({value}) is not dict: {value} = {outer}")
        return value

    return InlineReader(emit)


def _subject_element(scope: Scope, scoped: tuple[int, ...]) -> Element | None:
    for level in scoped:
        element = scope.run.elements[level]
        if type(element.value) is dict:
            return element
    return None


def _keep_words(key: tuple[str, str, object], outcome: Outcome) -> Outcome:
    # A key holds the paths of skipped patterns too, which its message leaves out.
    if len(outcome.message) <= _LONGEST_KEPT and len(repr(key)) <= _LONGEST_KEPT:
        if len(_worded) >= _MOST_KEPT:
            _worded.clear()
        _worded[key] = outcome
    return outcome


def _opening(message: str) -> str:
    text = message.strip()
    return "validation error: " + (f"{text} " if text.endswith(".") else f"{text}. " if text else "")


def _as_it_is(_: Scope, mismatch: Mismatch) -> Mismatch:
    return mismatch
