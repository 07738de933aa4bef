"""What a rule can ask about an image, and the answers. Each question travels in a `RegistryRead`."""

from enum import StrEnum
from typing import Final, NamedTuple

from proxy.values.json import Json

PUBLIC_REKOR: Final = "https://rekor.sigstore.dev"
PUBLIC_TUF: Final = "https://tuf-repo-cdn.sigstore.dev"


class Login(NamedTuple):
    """One entry of a Docker config."""

    username: str = ""
    password: str = ""
    identity_token: str = ""
    registry_token: str = ""

    def __repr__(self) -> str:
        return "Login(...)"


class Repository(NamedTuple):
    """A repository, with all that decides whether it may be read. So a kept reply serves only those who could ask."""

    registry: str
    """A host in lower case, and perhaps a port."""
    path: str
    written: bool = False
    """Whether a cluster-scoped policy spells the registry out."""
    tenant: str = ""
    insecure: bool = False
    login: Login | None = None


class SecretName(NamedTuple):
    namespace: str
    """Empty for our own."""
    name: str


class LoginRead(NamedTuple):
    """The `Login` for a repository, or None."""

    registry: str
    path: str
    secrets: tuple[SecretName, ...] = ()
    """Those that the policy names."""
    uses_operators: bool = True
    pull_secrets: tuple[SecretName, ...] = ()
    """Those that the Pod names. They count only if the operator has opted in."""


class TagRead(NamedTuple):
    """The digest that a tag stands for."""

    repository: Repository
    tag: str
    max_age: float


class MetadataRead(NamedTuple):
    """The `ImageMetadata` of a digest."""

    repository: Repository
    digest: str


class ImageMetadata(NamedTuple):
    manifest: Json
    config: Json
    image_index: Json = None


class SignatureFormat(StrEnum):
    LEGACY = "cosign's legacy format"
    LEGACY_REFERRER = "cosign's OCI 1.1 format"
    BUNDLE = "a Sigstore bundle"
    NOTARY = "Notary's format"


class SignerIdentity(NamedTuple):
    """Whom a certificate must name. An empty part asks nothing."""

    subject: str = ""
    issuer: str = ""
    subject_regexp: str = ""
    issuer_regexp: str = ""
    wildcards: bool = False


class TufSource(NamedTuple):
    mirror: str
    root: bytes = b""
    """Empty for that of the public Sigstore."""
    root_path: str = ""


class Signer(NamedTuple):
    """Whom an attestor trusts, with its variables filled in. Keys and certificates are PEM."""

    key: str = ""
    hash_name: str = "sha256"
    certificate: str = ""
    """Stands in for the one that a signature brings."""
    roots: str = ""
    """Empty for the authorities of the trusted root."""
    identities: tuple[SignerIdentity, ...] = ()
    """One of them must match."""
    extensions: tuple[tuple[str, str], ...] = ()
    annotations: tuple[tuple[str, str], ...] = ()
    ignores_log: bool = False
    log_url: str = PUBLIC_REKOR
    """Where to search for a signature that brings no log entry."""
    log_keys: str = ""
    ignores_sct: bool = False
    sct_keys: str = ""
    timestamp_chain: str = ""
    trusted_root: str = ""
    """As JSON, in place of ours."""
    tuf: TufSource | None = None

    @property
    def is_bare_key(self) -> bool:
        """Whether a key is trusted as it is, with no chain."""
        return bool(self.key or (self.certificate and not self.roots))

    @property
    def party(self) -> tuple[object, ...]:
        """Attestors that agree in this ask for the same signature, so a count takes them as one."""
        return (
            "".join(self.key.split()),
            self.certificate,
            self.roots,
            self.identities,
            self.extensions,
            self.annotations,
        )

    @property
    def needs_trusted_root(self) -> bool:
        knows_log = self.ignores_log or self.log_keys
        return not (knows_log and (self.is_bare_key or (self.roots and (self.ignores_sct or self.sct_keys))))


class SignatureRead(NamedTuple):
    """The `Verification` of a digest's signatures, or of its attestations of one type."""

    repository: Repository
    """Where the signatures are kept."""
    digest: str
    formats: tuple[SignatureFormat, ...]
    signer: Signer
    predicate_type: str = ""
    artifact_type: str = ""
    """For an attestation that is a signed referrer, and no in-toto statement."""
    tag_prefix: str = ""
    uses_cache: bool = True


class SignatureFinding(NamedTuple):
    """Why one signature counts, or does not."""

    label: str
    objection: str = ""
    """In our words alone. Empty if the signature counts."""
    expected: str = ""
    received: str = ""
    """The two sides of a mismatch. Either may have to be redacted."""


class Signatory(NamedTuple):
    """Who made a signature that counts. Both parts are digests."""

    identity: bytes
    """Of the key, or of whom the certificate names."""
    claims: bytes
    """Of the signed annotations and the certificate's extensions."""


class Verification(NamedTuple):
    findings: tuple[SignatureFinding, ...]
    verified: bool
    statements: tuple[Json, ...] = ()
    """Of the attestations that count, in the registry's order."""
    other_format: SignatureFormat | None = None
    """Where nothing was found: a format that the image does have."""
    private: bool = False
    """Whether it was read with credentials, or from an address that is not public."""
    signatories: frozenset[Signatory] = frozenset()


class ImageFault(NamedTuple):
    """Answers any question that a working registry, the guard or a bound has settled against the image."""

    reason: str
    """In our words alone."""


class GivenImageRead(NamedTuple):
    """What a context file of `apply` or `test` says about an image, or None."""

    image: str


Question = GivenImageRead | LoginRead | TagRead | MetadataRead | SignatureRead
