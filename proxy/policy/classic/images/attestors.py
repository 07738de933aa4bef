"""Attestor sets as a rule runs: their variables filled in, their keys read, and their entries counted."""

from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache, partial
from weakref import ref

from proxy.documents.fields import Field, FieldError, dotted
from proxy.lang.template.placeholders import compile_value, has_variables
from proxy.model.errors import EvaluationError, ImageDenied, LookupFailed
from proxy.model.images import Signatory, Signer, Verification
from proxy.model.lookup import LookupFailure
from proxy.model.scope import Scope
from proxy.model.taint import error_text
from proxy.policy.classic.images.attestor_fields import Attestor, AttestorReader, AttestorSet
from proxy.policy.classic.images.requesters_patterns import compile_pattern_test
from proxy.policy.environment import Environment
from proxy.policy.images.rounds import try_each
from proxy.policy.images.signer_count import SignerCount
from proxy.policy.images.trust_material import MOST_FILLED
from proxy.signatures.reading import decoded
from proxy.values.json import Json
from proxy.values.json_text import dump_json, load_json

_Check = Callable[[Attestor], Verification]


class TooFewAttestors(ImageDenied):
    def __init__(self, message: str, verified: int, required: int) -> None:
        super().__init__(message)
        self.verified = verified
        self.required = required


class Attestors:
    """One `attestors` list."""

    def __init__(self, field: Field, prefix: str, reader: AttestorReader, env: Environment) -> None:
        self._field, self._prefix, self._reader, self._access = field, prefix, reader, env.access
        self.written = reader.sets(field, prefix)
        self._fill = compile_value(field, env.names) if has_variables(field.value) else None
        self._has_requesters_pattern = compile_pattern_test(field, env.names)

    @property
    def plain_signers(self) -> list[Signer] | None:
        """All of them, if each must have signed and none depends on the review."""
        if self._fill or any(each.is_counted or each.count != len(each.entries) for each in self.written):
            return None
        entries = [entry for each in self.written for entry in each.entries]
        plain = [each.signer for each in entries if type(each) is Attestor and not (each.secret or each.repository)]
        return plain if len(plain) == len(entries) else None

    def sets(self, scope: Scope) -> tuple[tuple[AttestorSet, ...], int]:
        """With the marks of what they were made from. A bad value is a denial, since a requester may set it."""
        if self._fill is None:
            return self.written, 0
        try:
            value, marks = scope.traced(self._fill)
        except LookupFailed:
            raise
        except EvaluationError as error:
            raise ImageDenied(f"{self._prefix}.attestors: {error_text(error, scope.run.taint)}") from None
        if self._has_requesters_pattern(scope):
            raise ImageDenied(f"{self._prefix}.attestors: the request puts a pattern in the identity of a signer")
        text = dump_json(value)
        if len(text) > MOST_FILLED:
            raise ImageDenied(f"{self._prefix}.attestors: with its variables it is larger than {MOST_FILLED >> 10} KiB")
        return _filled_sets(ref(self), text), marks

    def signer(self, scope: Scope, marks: int, attestor: Attestor) -> Signer:
        if attestor.secret is None:
            return attestor.signer
        self._access.check_outgoing("keys.secret", marks)
        path = attestor.secret
        try:
            secret = self._access.read_api(scope, "keys.secret", path)
            key = decoded(Field(secret)["data"]["cosign.pub"].required()).decode()
        except LookupFailed as error:
            if error.failure == LookupFailure.UNAVAILABLE:
                raise
            raise ImageDenied(f"the Secret with the key cannot be read ({error.failure})") from None
        except (FieldError, ValueError):
            raise ImageDenied("the Secret has no cosign.pub") from None
        return attestor.signer._replace(key=key)

    def read_filled(self, text: bytes) -> tuple[AttestorSet, ...]:
        filled = Field(load_json(text), self._field.path)
        try:
            _refuse_emptied(self._field, filled.value)
            return self._reader.sets(filled, self._prefix)
        except FieldError as error:
            place = dotted(error.problem.path[len(self._field.path) :])
            raise ImageDenied(f"{self._prefix}.attestors{place}: a variable's value is {error.problem.fault}") from None


@lru_cache(maxsize=64)
def _filled_sets(owner: ref[Attestors], text: bytes) -> tuple[AttestorSet, ...]:
    """The reference is weak so that it keeps no replaced policy alive."""
    attestors = owner()
    assert attestors is not None
    return attestors.read_filled(text)


def satisfy(attestors: AttestorSet, check: _Check, signer_of: Callable[[Attestor], Signer]) -> Verification:
    """What `check` gave for the first entry that passed. An outage counts only if it could have changed the verdict."""
    if len(attestors.entries) == attestors.count == 1:  # As is usual, so there is nothing to count.
        try:
            return _entry(check, signer_of, attestors.entries[0])
        except ImageDenied as denial:
            raise TooFewAttestors(denial.message, 0, 1) from None
    counted: set[Hashable] = set()
    count = SignerCount(_signers(attestors))

    def count_once(entry: Attestor | AttestorSet) -> Verification:
        signers: set[Hashable] = set()
        signatories: set[Signatory] = set()

        def check_new(attestor: Attestor) -> Verification:
            party = signer_of(attestor).party
            if party in counted:
                raise ImageDenied("its signer has been counted already")
            result = check(attestor)
            signers.add(party)
            signatories.update(result.signatories)
            return result

        result = _entry(check_new, signer_of, entry)
        if not count.add(signatories):
            raise ImageDenied(f"{entry.path}: its signer has been counted already")
        counted.update(signers)
        return result

    judge = count_once if attestors.is_counted else partial(_entry, check, signer_of)
    found = try_each(attestors.entries, judge, attestors.count)
    if len(found.passed) >= attestors.count:
        return next(iter(found.passed.values()))
    if len(found.passed) + len(found.outages) >= attestors.count:
        raise found.outages[0]
    raise TooFewAttestors("; ".join(found.denials), len(found.passed), attestors.count)


def _signers(attestors: AttestorSet) -> Iterator[Signer]:
    for entry in attestors.entries:
        yield from _signers(entry) if isinstance(entry, AttestorSet) else (entry.signer,)


def _entry(check: _Check, signer_of: Callable[[Attestor], Signer], entry: Attestor | AttestorSet) -> Verification:
    if isinstance(entry, AttestorSet):
        return satisfy(entry, check, signer_of)
    try:
        return check(entry)
    except ImageDenied as denial:
        raise ImageDenied(f"{entry.path}: {denial.message}") from None


def _refuse_emptied(written: Field, value: Json) -> None:
    """An empty subject or root asks nothing, so a variable must not make one."""
    if type(written.value) is dict:
        for key in written.value:
            _refuse_emptied(written[key], value.get(key, key))
    elif type(written.value) is list:
        for item, filled in zip(written, value, strict=True):
            _refuse_emptied(item, filled)
    elif has_variables(written.value) and (not value or has_variables(value)):
        raise written.error("it is empty")
