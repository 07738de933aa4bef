"""The functions of an ImageValidatingPolicy, and what it demands beside its validations."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Final

from proxy.documents.fields import Fault, Field, FieldPath
from proxy.lang.cel.checker import Binder
from proxy.lang.cel.doubles import with_doubles
from proxy.lang.cel.overloads import Library, Overload
from proxy.lang.cel.tree import CelNode, Op, constant
from proxy.lang.cel.values import Value, no_overload
from proxy.lang.template.placeholders import shown
from proxy.model.errors import EvaluationError, ImageDenied, LookupFailed
from proxy.model.images import SignatureRead, Verification
from proxy.model.result import Outcome, Status
from proxy.model.rule import Body
from proxy.model.scope import Scope
from proxy.policy.cel.expressions import Expressions, Rewrite
from proxy.policy.cel.images.attestors import CelAttestation, CelAttestor, read_attestation
from proxy.policy.cel.images.selection import ImageSelection
from proxy.policy.cel.library.call_site import CallSite
from proxy.policy.cel.library.image_data import metadata_overloads
from proxy.policy.environment import Environment
from proxy.policy.images.extraction import changed, check_count, container_images
from proxy.policy.images.pinning import end_on_outage, enforces, patched, pinned_text
from proxy.policy.images.references import written_registries
from proxy.policy.images.registry_access import PINNED_TAG_AGE, RegistryAccess, located, marks_of
from proxy.policy.images.rounds import try_each
from proxy.policy.images.signer_count import SignerCount
from proxy.values.json import Json, dig, list_at

_SIGNATURE: Final = CelAttestation("", "", "")


class _Evidence:
    """What one run has learnt."""

    def __init__(self) -> None:
        self.asked: set[str] = set()
        self.verified: dict[str, dict[CelAttestation, Verification]] = {}
        self.objections: dict[str, list[str]] = {}


def _evidence(scope: Scope) -> _Evidence:
    if _evidence not in scope.run.entries:
        scope.run.keep_entry(_evidence, _Evidence(), 0)
    found: _Evidence = scope.run.entries[_evidence][0]
    return found


class ImageChecks:
    def __init__(self, spec: Field, env: Environment) -> None:
        self._env, self._spec = env, spec
        self._selection = ImageSelection(spec, env)
        self._attestors = _by_name(spec["attestors"], [CelAttestor(each, env) for each in spec["attestors"]])
        self._attestations = _by_name(spec["attestations"], list(map(read_attestation, spec["attestations"])))
        repositories = [each.repository for each in self._attestors.values()]
        written = written_registries([*self._selection.globs, *repositories])
        self._access = RegistryAccess(env, "registry", spec["credentials"], written, verifies=True)
        self._own_access = {
            each: RegistryAccess(env, "registry", each.credentials, written, verifies=True)
            for each in self._attestors.values()
            if each.credentials
        }
        switches = spec["validationConfigurations"].only("mutateDigest", "verifyDigest", "required")
        self._pins, self._demands_digest = switches["mutateDigest"].flag(True), switches["verifyDigest"].flag(True)
        self._required = switches["required"].flag(True) and bool(self._attestors)
        if switches["required"].flag(True) and not self._attestors:
            advice = "required has no effect without attestors, since what other policies verify does not count"
            checks_nothing = all(each["expression"].text().strip() == "true" for each in spec["validations"])
            if switches["required"].flag() and checks_nothing:
                raise switches["required"].error(f"{advice}; give this policy the attestors", Fault.UNSUPPORTED)
            env.recorder.note_warning(spec["attestors"], advice)

    def names(self) -> dict[str, CelNode]:
        names = {"images": CelNode(Op.READ, dict, self._selection.images, fetches=bool(self._spec["images"].value))}
        for group, members in (("attestors", self._attestors), ("attestations", self._attestations)):
            names[group] = constant(dict(members))
            names |= {f"{group}.{name}": constant(member) for name, member in members.items()}
        return names

    def functions(self) -> Mapping[str, Sequence[Overload] | Binder]:
        library = Library()
        library.add("verifyImageSignatures", (str, list), int, self._count_signers, fetches=True)
        library.add("verifyAttestationSignatures", (str, CelAttestation, list), int, self._count, fetches=True)
        library.add("extractPayload", (str, CelAttestation), object, self._payload, fetches=True)

        def bind(arguments: list[CelNode]) -> Sequence[Overload]:
            return metadata_overloads(CallSite(self._env, self._spec, "getImageData", arguments), self._access)

        return {**library, "getImageData": bind}

    def compile_expressions(self, expressions: Expressions, rewrite: Rewrite) -> None:
        self._selection.compile_extractors(expressions, rewrite)
        for attestor in self._attestors.values():
            attestor.compile_expressions(expressions, rewrite)

    def around(self, validations: Body) -> Body:
        def run(scope: Scope) -> Outcome | None:
            outcome = validations(scope)
            if outcome is not None and outcome.status is Status.FAIL:
                reasons = [each for texts in _evidence(scope).objections.values() for each in texts]
                return outcome._replace(message=" ".join([outcome.message, *(f"({each})" for each in reasons[:3])]))
            problem = self._unmet(scope) if scope.object is not None else ""
            return Outcome(Status.FAIL, problem) if problem else outcome

        return run

    def pin(self, verify: Body, scope: Scope) -> Outcome | None:
        """The validating rule confirms its denials live, but by then it is too late to pin another digest."""
        outcome = self._pinned(scope, PINNED_TAG_AGE)
        if scope.run.confirmable and outcome and outcome.patched and not _passes(verify, scope, outcome.patched):
            return self._pinned(scope, 0)
        return outcome

    def _pinned(self, scope: Scope, max_age: float) -> Outcome | None:
        """A tag that cannot be pinned is denied, since it might appear just in time for the validating rule."""
        wanted: dict[str, list[FieldPath]] = {}
        excepted = _excepted(scope)  # With a digest, such an image would no longer be the one that is listed.
        for found in changed(container_images(scope.object, scope), container_images, scope):
            if "@" not in found.text and found.text not in excepted and self._selection.selects(scope, found.text):
                wanted.setdefault(found.text, []).append(found.place)
        if not (wanted and enforces(scope)):
            return None
        check_count(len(wanted))
        digests = try_each(wanted, lambda text: self._digest(scope, text, max_age))
        if digests.denials:
            return Outcome(Status.FAIL, "; ".join(digests.denials))
        end_on_outage(digests, scope)
        texts = {text: pinned_text(located(text), digest) for text, digest in digests.passed.items()}
        places = {place: pinned for text, pinned in texts.items() for place in wanted[text]}
        return patched(scope, places)

    def _unmet(self, scope: Scope) -> str:
        images, marks = scope.traced(self._selection.images)
        excepted = _excepted(scope)
        texts = list(dict.fromkeys(text for group in images.values() for text in group if text not in excepted))
        evidence = _evidence(scope)
        for text in texts if self._required else ():
            if text not in evidence.verified:
                why = "; ".join(evidence.objections.get(text, ())) or "no validation checks its signatures"
                return f"image {shown(text, marks)} is not verified: {why}"
        tagged = [text for text in texts if "@" not in text] if self._demands_digest else []
        if not tagged:
            return ""
        pinnable = {each.text for each in container_images(scope.object, scope)} if self._pins else set()
        stored = {each.text for each in container_images(scope.request.old_object, scope)}
        for text in tagged:
            if text in pinnable and text not in stored and enforces(scope):
                self._digest(scope, text, 0)  # An outage, or a missing tag, is why it was not pinned.
            elif text in pinnable or text in stored:
                continue
            return f"image {shown(text, marks)} does not have a digest"
        return ""

    def _digest(self, scope: Scope, text: str, max_age: float) -> str:
        marks = scope.run.taint
        self._env.access.check_outgoing("registry", marks if text not in _own_images(scope) else 0)
        asked = _evidence(scope).asked
        asked.add(text)
        check_count(len(asked))
        try:
            reference = located(text.strip())
            return self._access.digest(scope, self._access.repository(scope, reference), reference, max_age)
        except ImageDenied as denial:
            raise ImageDenied(f"failed to verify image {_told(scope, text)}: {denial.message}") from None
        except LookupFailed as outage:
            outage.within(f"failed to verify image {_told(scope, text)}")
            raise

    def _count_signers(self, scope: Scope, text: str, attestors: list[Value]) -> int:
        return self._count(scope, text, _SIGNATURE, attestors)

    def _count(self, scope: Scope, text: str, attestation: CelAttestation, attestors: list[Value]) -> int:
        if not all(type(each) is CelAttestor for each in attestors):
            raise no_overload("a list of attestors", *attestors)
        if not self._selection.selects(scope, text):
            return 0
        digest, evidence = self._digest(scope, text, 0), _evidence(scope)
        found = try_each(attestors, partial(self._verified, scope, text, digest, attestation))
        if found.outages:
            raise found.outages[0]
        for verification in found.passed.values():
            evidence.verified.setdefault(text, {})[attestation] = verification
        if found.denials:
            known = evidence.objections.setdefault(text, [])
            known += [said for each in found.denials if (said := f"{_told(scope, text)}: {each}") not in known]
        passed = [(each.signer(scope)[0], verification) for each, verification in found.passed.items()]
        count = SignerCount(signer for signer, _ in passed)
        return sum(map(count.add, {signer.party: each.signatories for signer, each in passed}.values()))

    def _verified(
        self, scope: Scope, text: str, digest: str, attestation: CelAttestation, attestor: CelAttestor
    ) -> Verification:
        access, label = self._own_access.get(attestor, self._access), f"attestors.{attestor.name}"
        try:
            signer, marks = attestor.signer(scope)
            repository = access.repository(scope, located(attestor.repository or text.strip()))
            kind, artifact = attestation.predicate_type, attestation.artifact_type
            read = SignatureRead(repository, digest, attestor.formats, signer, kind, artifact, attestor.tag_prefix)
            return access.verified(scope, read, label, marks)
        except ImageDenied as denial:
            raise ImageDenied(f"{label}: {denial.message}") from None

    def _payload(self, scope: Scope, text: str, attestation: CelAttestation) -> Value:
        """Never an unverified one. If no call has verified it yet, any attestor of the policy may."""
        verified = _evidence(scope).verified
        if attestation not in verified.get(text, ()):
            self._count(scope, text, attestation, list(self._attestors.values()))
        found = verified.get(text, {}).get(attestation)
        if found is None:
            raise ImageDenied(f'image {_told(scope, text)} has no verified attestation "{attestation.name}"')
        scope.run.mark(marks_of(found))
        statement = found.statements[-1]
        return with_doubles(scope, dig(statement, "predicate") if attestation.artifact_type else statement)


def _passes(verify: Body, scope: Scope, value: Json) -> bool:
    scope.run.forget_computed()
    try:
        outcome = scope.supposing(verify, scope.request, value, {**scope.request_value, "object": value})
    except (ImageDenied, EvaluationError):
        return False
    finally:
        scope.run.forget_computed()
    return outcome is None or outcome.status is not Status.FAIL


def _excepted(scope: Scope) -> set[str]:
    """The policy's `exceptions.allowedImages`. Only its validations can say what those are excused from."""
    return {text for spec in scope.run.exceptions for text in list_at(spec, "images") if type(text) is str}


def _own_images(scope: Scope) -> Json:
    """Those that the requester wrote, which may be shown and sent whatever else the rule has read."""
    return {each.text for each in container_images(scope.object, scope)} if scope.run.taint else ()


def _told(scope: Scope, text: str) -> str:
    return shown(text, 0 if text in _own_images(scope) else scope.run.taint)


def _by_name(field: Field, members: Sequence[Json]) -> dict[str, Json]:
    named = {each.name: each for each in members}
    if len(named) < len(members):
        raise field.error("two of them have the same name")
    return named
