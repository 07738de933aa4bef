"""The login for a repository: from the Secrets that a policy or a Pod names, or from the operator's files."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Final

import structlog

from proxy.documents.fields import Field
from proxy.documents.files import InputError
from proxy.lookups.protocol import LookupResolver
from proxy.lookups.registry.settings import RegistrySettings, default_credentials
from proxy.lookups.registry.watched_file import WatchedFile
from proxy.model.images import ImageFault, Login, LoginRead, SecretName
from proxy.model.lookup import ApiCall, ApiPath, LookupFailure, Reply
from proxy.model.request import Request
from proxy.policy.lookups.api_path import PathRefused, check_parts
from proxy.signatures.docker_config import login_for, parse_docker_config
from proxy.signatures.reading import Rejected, decoded, reading
from proxy.values.json import Json

log = structlog.get_logger()

_ANONYMOUS: Final = Reply()
_MAY_NOT_READ: Final = Reply(ImageFault("we may not read the Secret that holds the registry's credentials"))


class Logins:
    def __init__(self, settings: RegistrySettings, api: LookupResolver[ApiCall], namespace: str) -> None:
        self._files = [WatchedFile(path, parse_docker_config) for path in settings.registry_credentials]
        if not self._files:
            try:
                self._files = [WatchedFile(path, parse_docker_config) for path in default_credentials()]
            except InputError as error:
                log.warning("the Docker config of $DOCKER_CONFIG is not used", cause=str(error))
        self._uses_pull_secrets = settings.use_pull_secrets
        self._api = api
        self._namespace = namespace

    def peek(self, read: LoginRead) -> Reply | None:
        return None if read.secrets or (read.pull_secrets and self._uses_pull_secrets) else self._operators(read)

    async def load(self, read: LoginRead, request: Request) -> Reply:
        """A Secret is read for each review, and never kept. One that is missing is passed over, as by the kubelet."""
        for secret in (*read.secrets, *(read.pull_secrets if self._uses_pull_secrets else ())):
            reply = await self._secret(secret, request)
            if reply.failure is LookupFailure.FORBIDDEN and secret in read.secrets:
                return _MAY_NOT_READ
            if reply.failure is LookupFailure.UNAVAILABLE:
                return reply
            with suppress(Rejected):
                if reply.failure is None and (login := login_for(_logins_in(reply.value), read.registry, read.path)):
                    return Reply(login)
        return self._operators(read)

    def _operators(self, read: LoginRead) -> Reply:
        for file in self._files if read.uses_operators else ():
            if login := login_for(file.current(), read.registry, read.path):
                return Reply(login)
        return _ANONYMOUS

    async def _secret(self, secret: SecretName, request: Request) -> Reply:
        try:
            path = check_parts(ApiPath("", "v1", "secrets", secret.namespace or self._namespace, secret.name))
        except PathRefused:
            return Reply(failure=LookupFailure.NOT_FOUND)
        return await self._api.load(ApiCall(path), request, True)


def _logins_in(secret: Json) -> Mapping[str, Login]:
    with reading("the Secret"):
        data = Field(secret)["data"]
        is_older = not data[".dockerconfigjson"]
        return parse_docker_config(decoded(data[".dockercfg" if is_older else ".dockerconfigjson"]), bare=is_older)
