"""The two kinds of `auth-provider`, which came before exec plugins: oidc and gcp."""

import asyncio
import base64
import math
import shlex
import sys
from http.client import HTTPException
from time import time
from typing import Final
from urllib.error import HTTPError, URLError
from urllib.parse import quote_plus, urlencode
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

import orjson

from proxy.kube.environment_proxy import is_http_url, proxy_from_environment
from proxy.kube.errors import ConfigError
from proxy.kube.exec_plugin import ask_program
from proxy.kube.issued import Issued, parse_expiry
from proxy.kube.kubeconfig import KubeContext, pem_of, store_provider_config
from proxy.kube.tls import TlsMaterial, client_context, handshake_failure
from proxy.values.json import Json, dig, map_at, text_at

_LEAST_LIFE: Final = 10.0
"""Seconds that a stored token must have left."""
_TIMEOUT: Final = 30.0
_MAX_REPLY: Final = 1 << 20


async def ask_auth_provider(context: KubeContext) -> Issued:
    """The stored token, or a new one if that has expired. Raises ConfigError."""
    config = map_at(context.user, "auth-provider", "config")
    if text_at(context.user, "auth-provider", "name") == "gcp":
        stored = Issued(text_at(config, "access-token"), expires=parse_expiry(config.get("expiry"), '"expiry"'))
        return stored if _is_usable(stored) else await _ask_gcloud(config)
    stored = _identity_token(text_at(config, "id-token"))
    return stored if _is_usable(stored) else await asyncio.to_thread(_refresh_identity_token, context, config)


def _is_usable(issued: Issued) -> bool:
    return bool(issued.token) and issued.expires > time() + _LEAST_LIFE


async def _ask_gcloud(config: Json) -> Issued:
    if not text_at(config, "cmd-path"):
        raise ConfigError('the gcp auth-provider has neither a current "access-token" nor a "cmd-path"')
    answer = await ask_program([config["cmd-path"], *shlex.split(text_at(config, "cmd-args"))], {})
    if not (token := text_at(answer, "credential", "access_token")):
        raise ConfigError("the gcp auth-provider's command printed no credential.access_token")
    return Issued(token, expires=parse_expiry(dig(answer, "credential", "token_expiry"), "gcloud's token_expiry"))


def _identity_token(token: str) -> Issued:
    if not token:
        return Issued()
    try:
        _, claims, _ = token.split(".")
        expires = dig(orjson.loads(base64.urlsafe_b64decode(claims + "==")), "exp")
    except ValueError:
        raise ConfigError("the oidc id-token is not a JWT") from None
    return Issued(token, expires=expires if type(expires) in (int, float) else math.inf)


def _refresh_identity_token(context: KubeContext, config: Json) -> Issued:
    for field in ("refresh-token", "client-id", "idp-issuer-url"):
        if not text_at(config, field):
            raise ConfigError(f'the oidc auth-provider has no current "id-token", and no "{field}" to get one with')
    offer = _call_issuer(config, f"{config['idp-issuer-url'].rstrip('/')}/.well-known/openid-configuration")
    endpoint = text_at(offer, "token_endpoint")
    form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    client, secret = config["client-id"], text_at(config, "client-secret")
    methods = dig(offer, "token_endpoint_auth_methods_supported") or ["client_secret_basic"]
    if secret and "client_secret_basic" in methods:
        basic = base64.b64encode(f"{quote_plus(client)}:{quote_plus(secret)}".encode()).decode()
        answer = _call_issuer(config, endpoint, form, f"Basic {basic}")
    else:
        answer = _call_issuer(config, endpoint, form | {"client_id": client, "client_secret": secret})
    if not (issued := _identity_token(text_at(answer, "id_token"))).token:
        raise ConfigError("the oidc issuer gave no id_token")
    # Many issuers take a refresh token only once, so without this the user would have to log in again.
    renewed = {"id-token": issued.token, "refresh-token": text_at(answer, "refresh_token") or config["refresh-token"]}
    try:
        store_provider_config(context, renewed)
    except OSError as error:
        print(f"Warning: the new oidc tokens were not saved in {context.user_file}: {error.strerror}", file=sys.stderr)
    return issued


def _call_issuer(config: Json, url: str, form: dict[str, str] | None = None, authorization: str = "") -> Json:
    if not is_http_url(url):
        raise ConfigError("the oidc issuer and its token endpoint must be https:// or http:// URLs")
    body = urlencode({name: value for name, value in form.items() if value}).encode() if form else None
    request = Request(url, body, {"Accept": "application/json"})
    if authorization:
        request.add_unredirected_header("Authorization", authorization)
    proxy = proxy_from_environment(url)
    tls = client_context(TlsMaterial(pem_of(config, "idp-certificate-authority")))
    opener = build_opener(HTTPSHandler(context=tls), ProxyHandler({request.type: proxy} if proxy else {}))
    try:
        with opener.open(request, timeout=_TIMEOUT) as response:
            return orjson.loads(response.read(_MAX_REPLY))
    except HTTPError as error:
        raise ConfigError(f"the oidc issuer answered {error.code}: log in again") from None
    except orjson.JSONDecodeError:
        raise ConfigError("the oidc issuer's answer is not JSON") from None
    except (OSError, HTTPException) as error:
        cause = error.reason if isinstance(error, URLError) and isinstance(error.reason, OSError) else error
        why = handshake_failure(cause) or type(cause).__name__
        raise ConfigError(f"the oidc issuer cannot be reached ({why})") from None
