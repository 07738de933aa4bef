"""Every failure of a validate rule, each with its place and value. A rule's body stops at its first."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Final, NamedTuple

from proxy.documents.fields import Field
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.policy.classic.foreach import Loop
from proxy.policy.classic.updates.denial_grounds import DenialGrounds
from proxy.policy.classic.updates.origins import Origins, Provenance
from proxy.policy.classic.validate import loop_scopes, pattern_subject
from proxy.policy.environment import Environment
from proxy.rules.conditions.compiler import compile_conditions
from proxy.rules.pattern.compiler import compile_pattern_rule
from proxy.rules.pattern.mismatch import Found, Mismatch, leaves
from proxy.rules.places import Location, Places, digest
from proxy.rules.pod_security.pod import MalformedPod
from proxy.values.json import Json, dig
from proxy.values.kubernetes.workloads import CONTAINER_LISTS

_CONTENT: Final = Provenance(content=True)
_INHERITED: Final = (
    "runAsUser",
    "runAsNonRoot",
    "seccompProfile",
    "appArmorProfile",
    "seLinuxOptions",
    "windowsOptions",
)
_FIELD_STEP: Final = re.compile(r"\[([0-9]+)\]|\[(.*)\]|([^.\[]+)", re.DOTALL)


class Violation(NamedTuple):
    identity: bytes
    """Equal for two failures of one check at the same place with the same value."""
    excusable: bool
    """Whether it comes from the object's content, and not from who writes it or what it replaces."""
    words: frozenset[str]
    """The names of the fields that it concerns."""
    is_denial: bool = False


class Census:
    """The failures of one object."""

    def __init__(self, scope: Scope) -> None:
        self.places = Places(scope)
        self.failures: list[Violation] = []
        self.complete = True
        """False if an error hid a part of the object from the rule."""


Survey = Callable[[Scope, Census], None]


def compile_survey(rule: Field, env: Environment) -> Survey:
    """For a rule whose body has compiled, and so has no mistake. `env` holds the rule's context."""
    survey = _Surveyor(env, Origins().with_context(rule["context"].value), ()).check(rule["validate"])
    wanted = compile_conditions(rule["preconditions"], env.names) if rule["preconditions"].value else None

    def run(scope: Scope, census: Census) -> None:
        if wanted is None or wanted(scope):
            survey(scope, census)

    return run


class _Surveyor:
    def __init__(self, env: Environment, origins: Origins, scoped: tuple[int, ...]) -> None:
        self._env, self._origins, self._scoped = env, origins, scoped
        self._loops_over_write = any(each.write for each in origins.lists)

    def check(self, field: Field) -> Survey:
        if field["foreach"]:
            return self._foreach(field["foreach"])
        if field["deny"]:
            return self._deny(field["deny"])
        if field["podSecurity"]:
            return self._pod_security(field["podSecurity"])
        return self._patterns([field["pattern"]] if field["pattern"] else list(field["anyPattern"]))

    def _foreach(self, field: Field) -> Survey:
        loops = [self._loop(item) for item in field]

        def run(scope: Scope, census: Census) -> None:
            for loop in loops:
                try:
                    loop(scope, census)
                except EvaluationError:
                    census.complete = False

        return run

    def _loop(self, field: Field) -> Survey:
        loop = Loop(field, self._env)
        origins = self._origins.with_loop(field["list"].text()).with_context(field["context"].value)
        visit = _Surveyor(loop.env, origins, loop_scopes(field, self._env, self._scoped)).check(field)

        def run(scope: Scope, census: Census) -> None:
            loop.run(scope, lambda scope: visit(scope, census))

        return run

    def _deny(self, field: Field) -> Survey:
        grounds, name = DenialGrounds(field["conditions"], self._env.names, self._origins), digest(*field.path)

        def run(scope: Scope, census: Census) -> None:
            if found := list(grounds.find(scope, census.places)):
                place = digest(name, *_element_places(scope, census))
                for values, origin in scope.each(found):
                    failure = Violation(digest(place, values), self._excusable(origin), origin.words, is_denial=True)
                    census.failures.append(failure)

        return run

    def _patterns(self, fields: list[Field]) -> Survey:
        """An `anyPattern` that fails has the failures of all its patterns."""
        scoped, name = self._scoped, digest(*fields[0].path)
        tests: list[Callable[[Scope], Mismatch | None]] = [
            compile_pattern_rule(
                field,
                self._env.names,
                lambda scope: pattern_subject(scope, scoped),
                None,
                lambda _, mismatch: mismatch,
                exhaustive=True,
            )
            for field in fields
        ]

        def run(scope: Scope, census: Census) -> None:
            mismatches = []
            for test in tests:
                mismatch = test(scope)
                if mismatch is None:
                    return
                mismatches.append(mismatch)
            place = digest(name, *_element_places(scope, census))
            for index, mismatch in enumerate(mismatches):
                if not mismatch.skip:
                    census.failures += self._of_mismatch(mismatch, digest(place, index), scope, census.places)

        return run

    def _of_mismatch(self, whole: Mismatch, check: bytes, scope: Scope, places: Places) -> Iterator[Violation]:
        subject = pattern_subject(scope, self._scoped)
        level = next((level for level in self._scoped if scope.run.elements[level].value is subject), None)
        start = places.root if level is None else places.of_element(subject)
        of_subject = _CONTENT if level is None else self._origins.lists[level]
        origins: dict[int, Provenance] = {}
        for mismatch in leaves(whole):
            if id(mismatch.written) not in origins:
                origins[id(mismatch.written)] = of_subject | self._origins.of_tree(mismatch.written)
            origin = origins[id(mismatch.written)]
            steps = [step.key if isinstance(step, Found) else step for step in mismatch.steps]
            words = origin.words.union(step for step in steps if isinstance(step, str))
            place = digest(check, places.below(start, steps).place, places.fingerprint(mismatch.expected))
            for value in scope.each(_offending(mismatch.found)):
                yield Violation(digest(place, places.fingerprint(value)), self._excusable(origin), words)

    def _pod_security(self, field: Field) -> Survey:
        from proxy.policy.classic.pod_security import PodSecurity

        check = PodSecurity(field, explain=False)

        def run(scope: Scope, census: Census) -> None:
            places = census.places
            with suppress(MalformedPod):
                judged = check.judge(scope)
                template = places.below(places.root, judged.path)
                for control, violation in judged.left:
                    parts = _FIELD_STEP.findall(violation.field)
                    steps = [int(index) if index else key or name for index, key, name in parts]
                    location = places.below(template, steps)
                    words = frozenset(step for step in steps if isinstance(step, str))
                    for heir in _heirs(template, steps, scope, places):
                        identity = digest(
                            control.reason, location.place, places.fingerprint(location.value), heir.place
                        )
                        census.failures.append(Violation(identity, True, words | {heir.group}))
                    # Each added capability is a failure, and the allowed ones beside it are none.
                    for value in scope.each(violation.value) if steps[-1] == "add" else (location.value,):
                        identity = digest(control.reason, location.place, places.fingerprint(value))
                        census.failures.append(Violation(identity, True, words))

        return run

    def _excusable(self, origin: Provenance) -> bool:
        return origin.content and not origin.write and not self._loops_over_write


class _Heir(NamedTuple):
    group: str
    place: bytes


def _heirs(template: Location, steps: list[str | int], scope: Scope, places: Places) -> Iterator[_Heir]:
    """The containers that take a field of the Pod's securityContext because they do not set it."""
    if steps[:2] != ["spec", "securityContext"] or len(steps) < 3 or steps[2] not in _INHERITED:
        return
    # The kubelet merges `windowsOptions` field by field, and takes each of the others whole.
    setting = [str(step) for step in steps[1 : 4 if steps[2] == "windowsOptions" else 3]]
    for group in CONTAINER_LISTS:
        containers = places.below(template, ("spec", group))
        for index, container in enumerate(scope.each(containers.value or ())):
            if dig(container, *setting) is None:
                yield _Heir(group, places.below(containers, (index,)).place)


def _element_places(scope: Scope, census: Census) -> list[bytes]:
    return [census.places.of_element(element.value).place for element in scope.run.elements]


def _offending(found: Json) -> list[Json]:
    """Each item of a list that fails is a failure of its own."""
    return found if type(found) is list and found else [found]
