"""Requests to a repository, with the login or token that its registry asks for."""

import re
from base64 import b64encode
from collections.abc import Sequence
from typing import Final, NamedTuple
from urllib.parse import urlencode

from proxy.egress.client import CallFailed, Response
from proxy.egress.rules.headers import check_header
from proxy.egress.rules.url import Url
from proxy.lookups.registry.hops import Hop, Hops, linked_url
from proxy.lookups.registry.memory import Fetch, RegistryMemory
from proxy.model.images import Login, Repository
from proxy.signatures.reading import Rejected, json_object, reading

_PARAMETER: Final = re.compile(r'\b(realm|service)=(?:"([^"]*)"|([^\s,]*))', re.I)
_LARGEST_TOKEN_REPLY: Final = 64 << 10
_DEFAULT_TOKEN_LIFE: Final = 60
_LONGEST_TOKEN_LIFE: Final = 3600


class _Entrance(NamedTuple):
    """The way into a repository that last worked."""

    hop: Hop
    authorization: str = ""


class RegistryClient:
    def __init__(self, hops: Hops, memory: RegistryMemory) -> None:
        self._hops = hops
        self._memory = memory

    async def request(
        self, repository: Repository, method: str, rest: str, fetch: Fetch, accept: str, max_size: int
    ) -> Response:
        """`rest` follows the repository's path. Raises Rejected if the registry does not let us in."""
        if repository.login:
            fetch.mark_private()
        kept = self._memory.cache.get(("entrance", repository), fetch.tenant)
        *earlier, last = [kept.reply.value] if kept else map(_Entrance, self._hops.ways_to(repository))
        call = repository, method, f"/v2/{repository.path}/{rest}", fetch, accept, max_size
        for entrance in earlier:
            try:
                return await self._through(entrance, *call)
            except CallFailed as error:
                if type(error) is not CallFailed:  # The port does speak TLS.
                    raise
        return await self._through(last, *call)

    async def _through(
        self,
        entrance: _Entrance,
        repository: Repository,
        method: str,
        target: str,
        fetch: Fetch,
        accept: str,
        max_size: int,
    ) -> Response:
        hop = entrance.hop
        response, last = await self._hops.follow(hop, method, target, fetch, _headers(entrance, accept), max_size)
        if response.status == 401 and last == hop:
            challenge, key = response.headers.get("www-authenticate", ""), ("entrance", repository)
            kept = self._memory.cache.get(key, fetch.tenant)
            is_spent = kept is not None and kept.reply.value == entrance
            asker = self._memory.begin(fetch.lease.namespace, fetch.tenant)
            asker.not_before = asker.began if is_spent else asker.not_before
            entrance = await self._memory.obtain(key, asker, lambda own: self._enter(repository, hop, challenge, own))
            response, _ = await self._hops.follow(hop, method, target, fetch, _headers(entrance, accept), max_size)
        if response.status in (401, 403):
            raise _kept_out(repository, response.status)
        return response

    async def _enter(self, repository: Repository, hop: Hop, challenge: str, fetch: Fetch) -> _Entrance:
        login = repository.login
        fetch.keep_for(_LONGEST_TOKEN_LIFE)
        if login and login.registry_token:
            authorization = f"Bearer {login.registry_token}"
        elif "bearer " in challenge.lower():
            authorization = f"Bearer {await self._token(repository, hop, challenge, fetch)}"
        elif login:
            authorization = _basic(login)
        else:
            raise _kept_out(repository, 401)
        with reading("the token"):
            check_header("Authorization", authorization)
        fetch.lease.keep(len(authorization))
        return _Entrance(hop, authorization)

    async def _token(self, repository: Repository, hop: Hop, challenge: str, fetch: Fetch) -> str:
        """The scope is always ours, so a registry cannot have us ask for more than to pull."""
        given: dict[str, str] = {}
        for name, quoted, bare in _PARAMETER.findall(challenge, challenge.lower().index("bearer ")):
            given.setdefault(name.lower(), quoted or bare)
        realm = linked_url(Url(hop.origin, "/"), given.pop("realm", ""))
        # Over plain HTTP, anyone on the way could have named the realm.
        login = repository.login if hop.origin.scheme == "https" or realm.origin == hop.origin else None
        query = {**given, "scope": f"repository:{repository.path}:pull"}
        method, target, body, headers = "GET", realm.target, None, []
        if login and login.identity_token:
            grant = {"grant_type": "refresh_token", "refresh_token": login.identity_token}
            method, body = "POST", urlencode({**query, **grant, "client_id": "admission-proxy"}).encode()
            headers.append(("Content-Type", "application/x-www-form-urlencoded"))
        else:
            target += ("&" if "?" in target else "?") + urlencode(query)
            headers += [("Authorization", _basic(login))] if login else []
        onward = self._hops.onward(hop, realm.origin)
        response = await self._hops.send(onward, method, target, fetch, headers, _LARGEST_TOKEN_REPLY, body)
        if response.status != 200:
            raise _kept_out(repository, response.status)
        with reading("the token"):
            reply = json_object(response.body)
            fetch.keep_for(0.9 * min(reply["expires_in"].integer() or _DEFAULT_TOKEN_LIFE, _LONGEST_TOKEN_LIFE))
            return reply["token"].text() or reply["access_token"].required().text()


def _headers(entrance: _Entrance, accept: str) -> Sequence[tuple[str, str]]:
    return [("Accept", accept), *([("Authorization", entrance.authorization)] if entrance.authorization else [])]


def _basic(login: Login) -> str:
    return "Basic " + b64encode(f"{login.username}:{login.password}".encode()).decode()


def _kept_out(repository: Repository, status: int) -> Rejected:
    why = "refused our credentials" if repository.login else "wants credentials, and we have none for it"
    return Rejected(f"the registry {why} (HTTP {status}), or the repository does not exist")
