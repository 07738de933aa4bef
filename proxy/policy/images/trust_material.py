"""The keys, certificates and identities of an attestor, checked as they are read. A `{{ }}` is checked once filled."""

from collections.abc import Callable
from typing import Final

from proxy.documents.fields import Fault, Field
from proxy.egress.rules.origins import EgressRules, Trust
from proxy.egress.rules.url import UrlRefused, parse_url
from proxy.model.images import PUBLIC_REKOR, SignerIdentity
from proxy.policy.environment import Environment
from proxy.policy.images.references import locate
from proxy.signatures.certificates import pem_certificates
from proxy.signatures.identity import EXTENSION_OIDS, extension_oid
from proxy.signatures.keys import HASHES, pem_keys, pem_of
from proxy.signatures.reading import Rejected
from proxy.signatures.trusted_root import parse_trusted_root
from proxy.values.go.regex import compile_regex
from proxy.values.suggest import suggestion

MOST_FILLED: Final = 128 << 10
"""Characters of attestors whose variables are filled in. The last few are kept, for all policies together."""

_KMS_SCHEMES: Final = ("awskms://", "azurekms://", "gcpkms://", "hashivault://", "openbao://")
_NO_KMS: Final = "KMS keys are not supported; paste the output of `cosign public-key --key URI` as the key"


def refuse_kms(field: Field) -> None:
    if field.text():
        raise field.error(_NO_KMS, Fault.UNSUPPORTED)


def split_keys(field: Field) -> list[str]:
    if field.text().strip().startswith(_KMS_SCHEMES):
        refuse_kms(field)
    text = keys_text(field)
    return [text] if "{{" in text else [pem_of(key) for key in pem_keys(text)]


def keys_text(field: Field) -> str:
    return _checked(field, pem_keys)


def certificates_text(field: Field) -> str:
    return _checked(field, pem_certificates)


def trusted_root_text(field: Field) -> str:
    return _checked(field, lambda text: parse_trusted_root(text.encode()))


def hash_name(field: Field) -> str:
    return Field(field.text().lower(), field.path).choice(*HASHES, default="sha256")


def identity_of(field: Field, *, wildcards: bool) -> SignerIdentity:
    subject, issuer = (_checked(field[name], compile_regex) for name in ("subjectRegExp", "issuerRegExp"))
    return SignerIdentity(field["subject"].text(), field["issuer"].text(), subject, issuer, wildcards)


def pairs_of(field: Field) -> tuple[tuple[str, str], ...]:
    return tuple((name, field[name].text()) for name in field.mapping())


def extensions_of(field: Field) -> tuple[tuple[str, str], ...]:
    for name in field.mapping():
        if not extension_oid(name):
            raise field[name].error(f'unknown extension "{name}"{suggestion(name, EXTENSION_OIDS)}')
    return pairs_of(field)


def repository_text(field: Field) -> str:
    return _checked(field, locate)


def log_url(field: Field, env: Environment) -> str:
    """Empty if the guard would refuse it. A signature that brings its entry needs no search."""
    text = field.text().rstrip("/") or PUBLIC_REKOR
    if text != PUBLIC_REKOR and env.access.tenant:
        raise field.error("a namespaced policy cannot name a transparency log's URL", Fault.UNSAFE)
    if "{{" in text:
        return ""
    try:
        origin = parse_url(text).origin
    except UrlRefused as error:
        raise field.error(str(error), Fault.UNSAFE) from None
    rules = EgressRules(env.options.allow_egress, env.options.egress_strict)
    return "" if rules.judge_origin(origin, Trust.ANYONE if env.access.tenant else Trust.AUTHOR) else text


def _checked(field: Field, parse: Callable[[str], object]) -> str:
    text = field.text()
    if text and "{{" not in text:
        try:
            parse(text)
        except (Rejected, ValueError) as error:
            raise field.error(str(error)) from None
    return text
