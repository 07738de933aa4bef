"""The `attestors` of `verifyImages`, read into sets of signers."""

from dataclasses import dataclass
from typing import Final

from proxy.documents.fields import Field
from proxy.model.images import Signer
from proxy.model.lookup import HOLE, ApiPath
from proxy.policy.environment import Environment
from proxy.policy.images import trust_material as material

_KINDS: Final = ("keys", "certificates", "keyless", "attestor")
_LOGS: Final = ("rekor", "ctlog")
_IDENTITY: Final = ("subject", "subjectRegExp", "issuer", "issuerRegExp")
_IN_SECRET: Final = "k8s://"
_DEEPEST: Final = 8


@dataclass(frozen=True, slots=True, eq=False)
class Attestor:
    path: str
    signer: Signer
    repository: str = ""
    secret: ApiPath | None = None
    """Holds the signer's key."""


@dataclass(frozen=True, slots=True, eq=False)
class AttestorSet:
    path: str
    count: int
    entries: "tuple[Attestor | AttestorSet, ...]"
    is_counted: bool = False
    """Whether the policy gives the count, which is then one of different signers."""


class AttestorReader:
    """It reads a policy's text at load, and again whenever its variables have other values."""

    def __init__(self, env: Environment, kind: str, annotations: tuple[tuple[str, str], ...]) -> None:
        self._env, self._kind, self._annotations = env, kind, annotations
        self.repositories: set[str] = set()
        self._log_urls: set[str] = set()
        self._is_loaded = False

    def finish_loading(self) -> None:
        """What is read from now on came from variables, and names no host on the author's word."""
        self._is_loaded = True

    def sets(self, field: Field, prefix: str) -> tuple[AttestorSet, ...]:
        return tuple(self._set(each, f"{prefix}.attestors[{index}]", 0) for index, each in enumerate(field))

    def _set(self, field: Field, path: str, depth: int) -> AttestorSet:
        if depth > _DEEPEST:
            raise field.error(f"attestors are nested more than {_DEEPEST} deep")
        entries: list[Attestor | AttestorSet] = []
        for entry in field.only("count", "entries")["entries"]:
            entries += self._entries(entry, path, len(entries), depth)
        signers = [each.signer for each in entries if isinstance(each, Attestor) and each.signer.key]
        if len(set(signers)) < len(signers):
            self._warn(field, "a key is listed twice, and counts only once")
        count = field["count"].integer()
        is_open = any("{{" in each.key for each in signers)
        if not entries or count < 0 or (count > len(entries) and not is_open):
            raise field.error("a set needs entries, and at least as many as its count")
        return AttestorSet(path, count or len(entries), tuple(entries), count > 1)

    def _entries(self, entry: Field, parent: str, index: int, depth: int) -> list[Attestor | AttestorSet]:
        entry.only(*_KINDS, "annotations", "repository", "signatureAlgorithm")
        present = [kind for kind in _KINDS if entry[kind]]
        if len(present) != 1:
            raise entry.error(f"an entry needs exactly one of {', '.join(_KINDS)}")
        (kind,), path = present, f"{parent}.entries[{index}].{present[0]}"
        field, repository = entry[kind], material.repository_text(entry["repository"])
        if self._kind == "Notary" and kind not in ("certificates", "attestor"):
            raise field.error("a Notary signature is verified with certificates")
        if kind == "attestor":
            if repository or entry["annotations"].value:
                raise entry.error("annotations and repository belong on the entries of a nested attestor")
            return [self._set(field, path, depth + 1)]
        if not self._is_loaded:
            self.repositories.add(repository)
        base = self._with_logs(field)._replace(
            annotations=material.pairs_of(entry["annotations"]) or self._annotations,
            hash_name=material.hash_name(entry["signatureAlgorithm"]),
        )
        if kind != "keys":
            signer = self._keyless(field, base) if kind == "keyless" else self._certificates(field, base)
            return [Attestor(path, signer, repository)]
        field.only("publicKeys", "secret", "kms", "signatureAlgorithm", *_LOGS)
        material.refuse_kms(field["kms"])
        if (own_hash := material.hash_name(field["signatureAlgorithm"])) != "sha256":
            base = base._replace(hash_name=own_hash)
        if bool(field["publicKeys"].text()) == bool(field["secret"]):
            raise field.error("it needs exactly one of publicKeys and secret")
        if secret := self._secret(field):
            return [Attestor(path, base, repository, secret)]
        return [
            Attestor(f"{parent}.entries[{index + offset}].keys", base._replace(key=key), repository)
            for offset, key in enumerate(material.split_keys(field["publicKeys"]))
        ]

    def _secret(self, keys: Field) -> ApiPath | None:
        text = keys["publicKeys"].text().strip()
        if text.startswith(_IN_SECRET):
            field, (namespace, _, name) = keys["publicKeys"], text.removeprefix(_IN_SECRET).partition("/")
        elif field := keys["secret"]:
            namespace, name = (field.only("name", "namespace")[key].required().text() for key in ("namespace", "name"))
        else:
            return None
        parts = [HOLE if "{{" in part else part for part in (namespace, name)]
        if not all(parts):
            raise field.error("it needs a namespace and a name")
        self._env.access.check_api(field, ApiPath("", "v1", "secrets", parts[0], parts[1]))
        return ApiPath("", "v1", "secrets", namespace, name)

    def _certificates(self, field: Field, base: Signer) -> Signer:
        field.only("cert", "certChain", *_LOGS)
        certificate, chain = (material.certificates_text(field[name]) for name in ("cert", "certChain"))
        if not (certificate or chain):
            raise field.error("it needs cert or certChain")
        if self._kind == "Notary":
            return base._replace(roots=f"{certificate}\n{chain}", ignores_log=True, ignores_sct=True)
        return base._replace(certificate=certificate, roots=chain)

    def _keyless(self, field: Field, base: Signer) -> Signer:
        field.only(*_IDENTITY, "roots", "additionalExtensions", *_LOGS)
        identity = material.identity_of(field, wildcards=self._kind != "SigstoreBundle")
        roots = material.certificates_text(field["roots"])
        if not (identity.subject or identity.subject_regexp or roots or field["additionalExtensions"].value):
            self._warn(field, "with no subject, anyone who can get a certificate from Sigstore is trusted")
        extensions = material.extensions_of(field["additionalExtensions"])
        return base._replace(roots=roots, identities=(identity,), extensions=extensions)

    def _with_logs(self, field: Field) -> Signer:
        rekor = field["rekor"].only("url", "ignoreTlog", "pubkey")
        ctlog = field["ctlog"].only("ignoreSCT", "pubkey", "tsaCertChain")
        url = material.log_url(rekor["url"], self._env)
        if not self._is_loaded:
            self._log_urls.add(url)
        return Signer(
            ignores_log=rekor["ignoreTlog"].flag(),
            log_url=url if url in self._log_urls else "",
            log_keys=material.keys_text(rekor["pubkey"]),
            ignores_sct=ctlog["ignoreSCT"].flag(),
            sct_keys=material.keys_text(ctlog["pubkey"]),
            timestamp_chain=material.certificates_text(ctlog["tsaCertChain"]),
        )

    def _warn(self, field: Field, message: str) -> None:
        self._env.recorder.note_warning(field, message)
