"""The `attestors` and `attestations` of an ImageValidatingPolicy."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import ClassVar, Final
from weakref import ref

from proxy.documents.fields import Fault, Field, FieldError
from proxy.lang.cel.compiler import Variable
from proxy.model.errors import ImageDenied
from proxy.model.images import PUBLIC_TUF, SignatureFormat, Signer, TufSource
from proxy.model.scope import Scope
from proxy.policy.cel.expressions import Expressions, Rewrite
from proxy.policy.environment import Environment
from proxy.policy.images import trust_material as material
from proxy.policy.lookups.service_call import check_service_url
from proxy.signatures.reading import decoded

_COSIGN_FORMATS: Final = (SignatureFormat.LEGACY, SignatureFormat.BUNDLE)
_TRUSTS: Final = ("key", "keyless", "certificate")
_TAG_PREFIX: Final = re.compile(r"(\w[\w.-]{0,50})?", re.ASCII)
_UNFILLED: Final = "{{ expression }}"


@dataclass(frozen=True, slots=True)
class CelAttestation:
    cel_name: ClassVar[str] = "kyverno.attestation"

    name: str
    predicate_type: str
    artifact_type: str


def read_attestation(field: Field) -> CelAttestation:
    field.only("name", "intoto", "referrer")
    if bool(field["intoto"]) == bool(field["referrer"]):
        raise field.error("an attestation needs exactly one of intoto and referrer")
    (field["intoto"] or field["referrer"]).only("type")["type"].required()
    types = field["intoto"]["type"].text(), field["referrer"]["type"].text()
    return CelAttestation(field["name"].required().text(), *types)


class CelAttestor:
    cel_name: ClassVar[str] = "kyverno.attestor"

    def __init__(self, field: Field, env: Environment) -> None:
        self.name = field.only("name", "cosign", "notary")["name"].required().text()
        if bool(field["cosign"]) == bool(field["notary"]):
            raise field.error("an attestor needs exactly one of cosign and notary")
        self._field, self._env = field, env
        self.formats = _COSIGN_FORMATS if field["cosign"] else (SignatureFormat.NOTARY,)
        source = field["cosign"]["source"].only("repository", "tagPrefix", "PullSecrets")
        self.repository, self.tag_prefix = material.repository_text(source["repository"]), source["tagPrefix"].text()
        if not _TAG_PREFIX.fullmatch(self.tag_prefix):
            raise source["tagPrefix"].error("it is not the start of a tag")
        names = [each.only("name")["name"].required().text() for each in source["PullSecrets"]]
        self.credentials = Field({"secrets": names}, source.path) if names else None
        self._expressions: list[Field] = []
        self._values: list[Variable] = []
        self._written = self.read_signer(None)

    def compile_expressions(self, expressions: Expressions, rewrite: Rewrite) -> None:
        """They see the policy's variables, which in turn may name the attestor."""
        self._values = [Variable(expressions.check(each, str, rewrite=rewrite).node) for each in self._expressions]

    def signer(self, scope: Scope) -> tuple[Signer, int]:
        """With the marks of what it was made from."""
        if not self._values:
            return self._written, 0
        values, marks = scope.traced(lambda scope: tuple(each.compute(scope) for each in self._values))
        if all(type(value) is str and value.strip() and "{{" not in value for value in values):
            with suppress(FieldError):
                if sum(map(len, values)) <= material.MOST_FILLED:
                    return _filled_signer(ref(self), values), marks
        raise ImageDenied("an expression of the attestor gave a value that is empty, invalid or too large")

    def read_signer(self, values: tuple[str, ...] | None) -> Signer:
        """`values` are those of its expressions. Without them, it notes the expressions."""
        given = partial(self._given, values)
        if notary := self._field["notary"]:
            notary.only("certs", "tsaCerts")
            roots, stamps = (given(notary[name].only("value", "expression")) for name in ("certs", "tsaCerts"))
            chains = material.certificates_text(roots.required()), material.certificates_text(stamps)
            return Signer(roots=chains[0], timestamp_chain=chains[1], ignores_log=True, ignores_sct=True)
        cosign = self._field["cosign"].only(*_TRUSTS, "source", "ctlog", "tuf", "annotations", "trustedRoot")
        if sum(bool(cosign[name]) for name in _TRUSTS) != 1:
            raise cosign.error(f"it needs exactly one of {', '.join(_TRUSTS)}")
        base = self._with_logs(cosign["ctlog"])._replace(
            annotations=material.pairs_of(cosign["annotations"]),
            trusted_root=material.trusted_root_text(given(cosign["trustedRoot"].only("value", "expression"))),
            tuf=self._tuf(cosign["tuf"]),
        )
        if key := cosign["key"]:
            material.refuse_kms(key.only("data", "expression", "hashAlgorithm", "kms")["kms"])
            keys = material.split_keys(given(key, "data").required())
            return base._replace(key="".join(keys), hash_name=material.hash_name(key["hashAlgorithm"]))
        if certificate := cosign["certificate"]:
            certificate.only("cert", "certChain")
            parts = [given(certificate[name].only("value", "expression")) for name in ("cert", "certChain")]
            (parts[0] or parts[1]).required()
            leaf, chain = map(material.certificates_text, parts)
            return base._replace(certificate=leaf, roots=chain)
        keyless, identities = cosign["keyless"].only("identities", "roots", "additionalExtensions"), []
        for each in keyless["identities"]:
            each.only("subject", "subjectRegExp", "subjectExpression", "issuer", "issuerRegExp")
            identity = material.identity_of(each, wildcards=False)
            identity = identity._replace(subject=given(each, "subject", "subjectExpression").text())
            if not (identity.subject or identity.subject_regexp):
                self._env.recorder.note_warning(each, "with no subject, anyone whom the issuer knows is trusted")
            identities.append(identity)
        if not identities:
            raise keyless["identities"].error("it needs at least one identity")
        extensions = material.extensions_of(keyless["additionalExtensions"])
        roots_text = material.certificates_text(keyless["roots"])
        return base._replace(identities=tuple(identities), roots=roots_text, extensions=extensions)

    def _given(
        self, values: tuple[str, ...] | None, holder: Field, value: str = "value", expression: str = "expression"
    ) -> Field:
        field = holder[expression]
        if not field.text():
            if "{{" in holder[value].text():
                raise holder[value].error(f"it cannot hold variables; use {expression}")
            return holder[value] if holder[value].text() else Field(None, holder[value].path)
        if holder[value].text():
            raise holder.error(f"it needs only one of {value} and {expression}")
        if values is None:
            self._expressions.append(field)
            return Field(_UNFILLED, field.path)
        return Field(values[[each.path for each in self._expressions].index(field.path)], field.path)

    def _with_logs(self, ctlog: Field) -> Signer:
        ctlog.only("url", "rekorPubKey", "ctLogPubKey", "tsaCertChain", "insecureIgnoreTlog", "insecureIgnoreSCT")
        return Signer(
            ignores_log=ctlog["insecureIgnoreTlog"].flag(),
            log_url=material.log_url(ctlog["url"], self._env),
            log_keys=material.keys_text(ctlog["rekorPubKey"]),
            ignores_sct=ctlog["insecureIgnoreSCT"].flag(),
            sct_keys=material.keys_text(ctlog["ctLogPubKey"]),
            timestamp_chain=material.certificates_text(ctlog["tsaCertChain"]),
        )

    def _tuf(self, field: Field) -> TufSource | None:
        root = field.only("mirror", "root")["root"].only("data", "path")
        if not (field["mirror"].text() or root["data"].text() or root["path"].text()):
            return None
        if self._env.access.tenant:
            raise field.error("a namespaced policy cannot name a TUF repository; give trustedRoot", Fault.UNSAFE)
        mirror = field["mirror"].text() or PUBLIC_TUF
        check_service_url(field["mirror"], mirror, self._env.options)
        try:
            return TufSource(mirror, decoded(root["data"]), root["path"].text())
        except ValueError:
            raise root["data"].error("it is not base64") from None


@lru_cache(maxsize=64)
def _filled_signer(owner: ref[CelAttestor], values: tuple[str, ...]) -> Signer:
    """The reference is weak so that it keeps no replaced policy alive."""
    attestor = owner()
    assert attestor is not None
    return attestor.read_signer(values)
