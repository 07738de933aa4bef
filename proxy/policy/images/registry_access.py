"""The one door through which a policy reads a registry: with whose credentials, and how the answers are marked."""

from collections.abc import Collection
from typing import Final

from proxy.documents.fields import Fault, Field
from proxy.egress.rules.origins import EgressRules, Trust
from proxy.egress.rules.url import UrlRefused, parse_origin
from proxy.lang.template.placeholders import shown
from proxy.model.errors import DeadlineExceeded, ImageDenied, Inexcusable, LookupFailed
from proxy.model.images import (
    GivenImageRead,
    ImageFault,
    ImageMetadata,
    LoginRead,
    MetadataRead,
    Question,
    Repository,
    SecretName,
    SignatureRead,
    TagRead,
    Verification,
)
from proxy.model.lookup import HOLE, ApiPath, RegistryRead
from proxy.model.scope import Scope
from proxy.model.taint import FROM_SERVICE
from proxy.policy.environment import Environment
from proxy.policy.images.extraction import pod_spec
from proxy.policy.images.references import Reference, locate
from proxy.policy.lookups.api_path import PathRefused, check_parts
from proxy.values.json import Json, text_at

PINNED_TAG_AGE: Final = 60.0
"""A rule that pins the digest which it verified loses nothing but freshness by an older answer."""

_PROVIDERS: Final = ("default", "amazon", "azure", "google", "github")
_MOST_PULL_SECRETS: Final = 8
_LONGEST_NAME: Final = 253
_MOST_FINDINGS_TOLD: Final = 3
_NOT_VOUCHED_FOR: Final = (
    'failed to verify images: lookup "registry" failed (unavailable) at a registry that neither the policy nor '
    "--allow-egress names, which failurePolicy: Ignore does not cover"
)


def located(text: str) -> Reference:
    try:
        return locate(text)
    except ValueError as error:
        raise ImageDenied(f"the image is invalid: {error}") from None


class RegistryAccess:
    def __init__(
        self, env: Environment, entry: str, credentials: Field, registries: Collection[str], *, verifies: bool = False
    ) -> None:
        """`entry` names its lookups in errors. `registries` are the hosts that the policy spells out."""
        credentials.only("allowInsecureRegistry", "providers", "secrets")
        self._entry, self._tenant, self._explain = entry, env.access.tenant, env.options.explain
        self._offline, self._verifies, self._listed = env.options.offline, verifies, env.options.allow_egress
        self._written = frozenset(() if self._tenant else registries)
        self._insecure = credentials["allowInsecureRegistry"].flag()
        providers = [each.choice(*_PROVIDERS) for each in credentials["providers"]]
        self._secrets = tuple(_secret(each, env) for each in credentials["secrets"])
        self._uses_operators = bool(providers or self._offline or not self._secrets)
        if set(providers) - {"default"}:
            advice = "no cloud provider is asked for a login; keep one current in a file of --registry-credentials"
            env.recorder.note_warning(credentials["providers"], advice)
        if self._insecure:
            _require_listing(credentials["allowInsecureRegistry"], registries, env)

    def repository(self, scope: Scope, reference: Reference) -> Repository:
        registry, path = reference.registry, reference.path
        login = None
        if not self._tenant:
            login = self._ask(scope, self.login_read(scope, reference))
        return Repository(registry, path, registry in self._written, self._tenant, self._insecure, login)

    def login_read(self, scope: Scope, reference: Reference) -> LoginRead:
        return LoginRead(reference.registry, reference.path, self._secrets, self._uses_operators, pull_secrets(scope))

    def digest(self, scope: Scope, repository: Repository, reference: Reference, max_age: float) -> str:
        image = reference.image
        digest: str = image.digest or self._ask(scope, TagRead(repository, image.tag, max_age))
        return digest

    def metadata(self, scope: Scope, repository: Repository, digest: str) -> ImageMetadata:
        found: ImageMetadata = self._ask(scope, MetadataRead(repository, digest))
        return found

    def given(self, scope: Scope, text: str) -> Json:
        """What a context file of `apply` or `test` says about the image, or None."""
        return self._ask(scope, GivenImageRead(text)) if self._offline else None

    def verified(self, scope: Scope, read: SignatureRead, attestor: str, signer_marks: int = 0) -> Verification:
        """Raises ImageDenied, with what is missing, unless a signature counts."""
        found: Verification = self._ask(scope, read)
        if self._explain:
            scope.trace.append(f"{attestor}: signatures found for {read.digest[:19]}: {len(found.findings)}")
            for label, objection in zip(found.findings, _objections(found, signer_marks), strict=True):
                scope.trace.append(f"  {label.label} {f'does not count: {objection}' if objection else 'counts'}")
        if not found.verified:
            raise ImageDenied(_what_is_missing(read, found, signer_marks))
        return found

    def _ask(self, scope: Scope, question: Question) -> Json:
        try:
            answer = scope.fetch(RegistryRead(question), self._entry)
        except (LookupFailed, DeadlineExceeded) as outage:
            if (
                self._verifies
                and isinstance(question, TagRead | SignatureRead)
                and self._is_foreign(question.repository)
            ):
                # Its owner could fail for us and serve the node, and so switch the rule off.
                raise Inexcusable(_NOT_VOUCHED_FOR, outage.cause) from None
            raise
        if type(answer) is ImageFault:
            raise ImageDenied(answer.reason)
        return answer

    def _is_foreign(self, repository: Repository) -> bool:
        return not (repository.written or _is_listed(repository.registry, EgressRules(self._listed)))


def marks_of(found: Verification) -> int:
    """Of its statements, and of what its findings quote. Whether it passed is a verdict, and carries none."""
    return FROM_SERVICE if found.private else 0


def _objections(found: Verification, signer_marks: int) -> list[str]:
    return [
        f"{objection}: expected {shown(expected, signer_marks)}, received {shown(received, marks_of(found))}"
        if expected
        else objection
        for _, objection, expected, received in found.findings
    ]


def _what_is_missing(read: SignatureRead, found: Verification, signer_marks: int) -> str:
    kind = read.predicate_type or read.artifact_type
    if found.findings:
        reasons = "; ".join(list(dict.fromkeys(_objections(found, signer_marks)))[:_MOST_FINDINGS_TOLD])
        if kind:
            return f"no matching attestations of type {kind}: {reasons}"
        return reasons if found.findings[0].expected else f"no matching signatures: {reasons}"
    missing = f"no attestations found of type {kind}" if kind else "no signatures found"
    if found.other_format is None:
        return missing
    return (
        f"{missing} in {' or '.join(read.formats)}; the image has {found.other_format}, which this rule does not read"
    )


def pull_secrets(scope: Scope) -> tuple[SecretName, ...]:
    listed = pod_spec(scope.object).get("imagePullSecrets")
    if type(listed) is not list:
        return ()
    namespace = scope.request.shape.namespace
    names = (text_at(each, "name") for each in listed[:_MOST_PULL_SECRETS])
    return tuple(SecretName(namespace, name) for name in names if 0 < len(name) <= _LONGEST_NAME and namespace)


def _secret(field: Field, env: Environment) -> SecretName:
    namespace, _, name = field.required().text().rpartition("/")
    path = ApiPath("", "v1", "secrets", namespace or "default", name)
    try:
        check_parts(path)
    except PathRefused as error:
        raise field.error(str(error)) from None
    env.access.check_api(field, path._replace(namespace=namespace or HOLE))
    return SecretName(namespace, name)


def _require_listing(field: Field, registries: Collection[str], env: Environment) -> None:
    """Nothing is weakened for a host that is not listed, so a policy that names only such hosts would not work."""
    rules, hosts = EgressRules(env.options.allow_egress), sorted(registries)
    try:
        listed = [_is_listed(host, rules) for host in hosts]
    except UrlRefused as error:
        raise field.error(str(error), Fault.UNSAFE) from None
    if not (any(listed) if hosts else rules.patterns):
        message = "plain HTTP and unverified TLS are used only for an origin that --allow-egress lists"
        origin = f" {parse_origin(f'http://{hosts[0]}')}" if hosts else ""
        raise field.error(message, Fault.NEEDS_SETTING, f"--allow-egress{origin}")


def _is_listed(host: str, rules: EgressRules) -> bool:
    origins = [parse_origin(f"{scheme}://{host}") for scheme in ("http", "https")]
    return any(rules.judge_origin(each, Trust.ANYONE) is None for each in origins)
