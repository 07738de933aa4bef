"""One entry of `verifyImages`: which images it selects, and what it demands of each."""

from functools import partial
from typing import Final, NamedTuple

from proxy.documents.fields import Field
from proxy.lang.template.nested import filled_text
from proxy.lang.template.placeholders import compile_value
from proxy.model.errors import ImageDenied
from proxy.model.images import Repository, SignatureFormat, SignatureRead, Verification
from proxy.model.lookup import RegistryRead
from proxy.model.scope import Scope
from proxy.policy.classic.images.attestor_fields import Attestor, AttestorReader
from proxy.policy.classic.images.attestors import Attestors, TooFewAttestors, satisfy
from proxy.policy.classic.images.prepared import ImageQuestions
from proxy.policy.classic.images.statements import Predicate, StatementConditions, image_variable
from proxy.policy.environment import Environment
from proxy.policy.images import trust_material as material
from proxy.policy.images.references import Reference, selects, skips, written_registries
from proxy.policy.images.registry_access import RegistryAccess, located, marks_of
from proxy.policy.images.rounds import try_each
from proxy.values.json import dig

_SWITCHES: Final = ("mutateDigest", "verifyDigest", "required", "useCache", "cosignOCI11")
_OLDER_FIELDS: Final = ("image", "key", "roots", "subject", "issuer", "additionalExtensions", "annotations")
_FIELDS: Final = (
    *("imageReferences", "skipImageReferences", "type", "attestors", "attestations", "repository", "validate"),
    *("failureAction", "imageRegistryCredentials", *_SWITCHES, *_OLDER_FIELDS),
)
_FORMATS: Final = {
    "Cosign": (SignatureFormat.LEGACY,),
    "SigstoreBundle": (SignatureFormat.BUNDLE,),
    "Notary": (SignatureFormat.NOTARY,),
}
_ANY_KEYLESS_SIGNER: Final[list[object]] = [{"entries": [{"keyless": {}}]}]


class _Attestation(NamedTuple):
    kind: str
    name: str
    attestors: Attestors
    conditions: StatementConditions


class _ResolvedImage(NamedTuple):
    reference: Reference
    repository: Repository
    digest: str


def patterns_of(entry: Field) -> list[str]:
    fields = [*entry["imageReferences"], *([entry["image"]] if entry["image"].text() else [])]
    for field in (*fields, *entry["skipImageReferences"]):
        if "{{" in field.required().text():
            raise field.error("an image pattern cannot hold variables")
    if not fields:
        raise entry["imageReferences"].error("it needs at least one pattern")
    return [field.text() for field in fields]


class ImageVerification:
    def __init__(self, field: Field, env: Environment) -> None:
        field.only(*_FIELDS)
        self._patterns, self._skipped = patterns_of(field), field["skipImageReferences"].texts()
        self.selects = partial(selects, tuple(self._patterns))
        self.pins, self.demands_digest = field["mutateDigest"].flag(True), field["verifyDigest"].flag(True)
        field["required"].flag()  # Each review verifies anew, so no image is left unverified either way.
        self._uses_cache, self._env = field["useCache"].flag(True), env
        kind = field["type"].choice(*_FORMATS, default="Cosign")
        self._formats: tuple[SignatureFormat, ...] = _FORMATS[kind]
        if field["cosignOCI11"].flag() and kind == "Cosign":
            self._formats = (SignatureFormat.LEGACY_REFERRER, SignatureFormat.LEGACY)
        reader = AttestorReader(env, kind, material.pairs_of(field["annotations"]))
        older = _older_attestor(field)
        self._attestations = [self._attestation(each, older, reader) for each in field["attestations"]]
        self._attestors = self._read_attestors(field["attestors"], [] if self._attestations else older, "", reader)
        reader.finish_loading()
        self.verifies = bool(self._attestors.written or self._attestations)
        repository = material.repository_text(field["repository"])
        self._repository = compile_value(field["repository"], env.names) if repository else None
        written = [*self._patterns, *(each.partition("{{")[0] for each in (repository, *reader.repositories))]
        credentials = field["imageRegistryCredentials"]
        self._access = RegistryAccess(env, "registry", credentials, written_registries(written), verifies=True)
        validate = field["validate"].only("deny", "message")
        conditions = [validate["deny"].only("conditions")["conditions"]] if validate["deny"] else []
        self._denial = StatementConditions(conditions, validate["message"], env.names) if conditions else None
        is_plain = not (self._attestations or self._denial or self._repository)
        self._plain_signers = self._attestors.plain_signers if is_plain else None

    def questions(self, scope: Scope, reference: Reference) -> ImageQuestions | None:
        """Those of `check`, if their answers alone decide."""
        digest = reference.image.digest
        if not (digest and self._plain_signers):
            return None
        repository = self._access.repository(scope, reference)
        reads = [
            RegistryRead(SignatureRead(repository, digest, self._formats, signer, uses_cache=self._uses_cache))
            for signer in self._plain_signers
        ]
        return ImageQuestions(RegistryRead(self._access.login_read(scope, reference)), repository.login, tuple(reads))

    def skips(self, reference: Reference) -> bool:
        return bool(self._skipped) and skips(self._skipped, reference)

    def check(self, scope: Scope, reference: Reference, tag_age: float) -> str:
        """The digest that was verified. That of a tag may be as old as `tag_age`. Raises ImageDenied."""
        repository = self._access.repository(scope, reference)
        digest = self._access.digest(scope, repository, reference, tag_age if self._uses_cache else 0)
        subject = _ResolvedImage(reference, repository, digest)
        sets, marks = self._attestors.sets(scope)
        for attestors in sets:
            check = partial(self._signed, scope, subject, self._attestors, "", marks)
            satisfy(attestors, check, partial(self._attestors.signer, scope, marks))
        if self._attestations or self._denial:
            self._check_attestations(scope, subject)
        return subject.digest

    def _check_attestations(self, scope: Scope, subject: _ResolvedImage) -> None:
        found = try_each(self._attestations, partial(self._attested, scope, subject))
        if found.denials:
            raise ImageDenied("; ".join(found.denials))
        if found.outages:
            raise found.outages[0]
        if self._denial:
            named = {each.name: predicate for each, predicate in found.passed.items() if each.name}
            self._denial.forbid(scope, named, image_variable(subject.reference, subject.digest))

    def _attested(self, scope: Scope, subject: _ResolvedImage, attestation: _Attestation) -> Predicate:
        sets, marks = attestation.attestors.sets(scope)
        image = image_variable(subject.reference, subject.digest)

        def check(attestor: Attestor) -> Verification:
            found = self._signed(scope, subject, attestation.attestors, attestation.kind, marks, attestor)
            for statement in scope.each(found.statements):
                attestation.conditions.require(scope, statement, image, marks_of(found))
            return found

        try:
            first, *_ = [satisfy(each, check, partial(attestation.attestors.signer, scope, marks)) for each in sets]
        except TooFewAttestors as few:
            counts = f"verifiedCount: {few.verified}, requiredCount: {few.required}"
            raise ImageDenied(f"image attestations verification failed, {counts}, error: {few.message}") from None
        return Predicate(dig(first.statements[0], "predicate"), marks_of(first))

    def _signed(
        self, scope: Scope, subject: _ResolvedImage, owner: Attestors, kind: str, marks: int, attestor: Attestor
    ) -> Verification:
        repository = subject.repository
        if attestor.repository or self._repository:
            repository = self._other_repository(scope, attestor.repository, marks)
        is_artifact = self._formats[0] is SignatureFormat.NOTARY
        types = ("", kind) if is_artifact else (kind, "")
        signer = owner.signer(scope, marks, attestor)
        read = SignatureRead(repository, subject.digest, self._formats, signer, *types, "", self._uses_cache)
        return self._access.verified(scope, read, attestor.path, marks)

    def _other_repository(self, scope: Scope, text: str, marks: int) -> Repository:
        if not text and self._repository:
            value, marks = scope.traced(self._repository)
            text = filled_text(value, scope)
        self._env.access.check_outgoing("repository", marks)
        return self._access.repository(scope, located(text))

    def _attestation(self, field: Field, older: list[object], reader: AttestorReader) -> _Attestation:
        field.only("type", "predicateType", "name", "attestors", "conditions")
        kind = field["type"].text() or field["predicateType"].text() or field["type"].required().text()
        if "{{" in kind:
            raise field["type"].error("the type cannot hold variables")
        if not (field["attestors"].value or older):
            older = list(_ANY_KEYLESS_SIGNER)
            self._env.recorder.note_warning(field, "with no attestors of its own, anyone's attestation is trusted")
        attestors = self._read_attestors(field["attestors"], older, f".attestations[{field.path[-1]}]", reader)
        conditions = StatementConditions(list(field["conditions"]), Field(None), self._env.names, admits=True)
        return _Attestation(kind, field["name"].text(), attestors, conditions)

    def _read_attestors(self, field: Field, added: list[object], prefix: str, reader: AttestorReader) -> Attestors:
        return Attestors(Field([*(each.value for each in field), *added], field.path), prefix, reader, self._env)


def _older_attestor(field: Field) -> list[object]:
    """From the fields that came before `attestors`."""
    if field["key"].text():
        return [{"entries": [{"keys": {"publicKeys": field["key"].text()}}]}]
    keyless = {name: field[name].value for name in ("roots", "subject", "issuer", "additionalExtensions")}
    return [{"entries": [{"keyless": keyless}]}] if any(keyless.values()) else []
