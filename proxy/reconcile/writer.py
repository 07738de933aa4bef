"""The one place where users' objects are written. Whatever a rule returned, each write is checked here."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Final, NamedTuple

import structlog

from proxy.kube.access_review import Right
from proxy.kube.client import KubeClient
from proxy.kube.definitions import definition_path
from proxy.kube.discovery import Resource
from proxy.kube.errors import ApiError, KubeError
from proxy.kube.paths import DNS_LABEL, name_selector
from proxy.kube.rate_limiter import RateLimiter
from proxy.model.sample import Sample
from proxy.policy.writes.stored import ServedKind, tenants_may_write
from proxy.reconcile.agreement import with_metadata
from proxy.reconcile.delete_budget import DeleteBudget
from proxy.reconcile.ledger import RuleRecord
from proxy.reconcile.objects import Locator, created_at, is_terminating, uid_of
from proxy.reconcile.rights import describe_missing
from proxy.reconcile.served import ServedKinds
from proxy.reconcile.settings import ReconcileSettings
from proxy.reconcile.troubles import Hindrance
from proxy.sources.cluster.watch import path_of
from proxy.values.json import Json, list_at

log = structlog.get_logger()

FIELD_MANAGER: Final = "admission-proxy-reconcile"
MOST_REWRITES: Final = 60
"""Of one object in a minute. More than that is a tug of war."""

_VERBS: Final = ("create", "update", "delete")
_TIMEOUT: Final = 40.0
_WEBHOOK: Final = re.compile(r'admission webhook "([-.a-z0-9]+)" denied the request')
_BAD_FIELD: Final = re.compile(r"is invalid: \[?([A-Za-z.]+)")


class Author(NamedTuple):
    """For whom a write is made."""

    name: str
    """It is also the budget that a delete counts against."""
    namespace: str
    """The one that it is confined to, if any."""
    hides_names: bool = False
    max_deletes: int = 0

    @classmethod
    def of(cls, rule: RuleRecord) -> "Author":
        return cls(str(rule.location), rule.namespace, rule.hides_names, rule.max_deletes)

    def show(self, location: Locator) -> str:
        return f"{location.kind}/[redacted]" if self.hides_names else str(location)


class Writer:
    """With `announce`, each write is told to it in place of being made."""

    def __init__(
        self,
        client: KubeClient,
        served: ServedKinds,
        settings: ReconcileSettings,
        own_namespace: str,
        budget: DeleteBudget,
        announce: Callable[[str], None] | None = None,
    ) -> None:
        self.is_dry = announce is not None
        self.serves_tenants = bool(settings.tenant_writes)
        self._client = client
        self._served = served
        self._tenant_kinds = settings.tenant_writes
        self._trusted = settings.trust_labels_until
        self._own_namespace = own_namespace
        self._budget = budget
        self._announce = announce
        self._limiter = RateLimiter(settings.max_write_rate, burst=settings.max_write_rate)
        self._rewrites: Counter[Locator] = Counter()
        self._minute_ends = 0.0
        self._made: Counter[str] = Counter()
        self._failed: Counter[str] = Counter()

    def tenants_may_write(self, resource: Resource) -> bool:
        kind = ServedKind(resource.api_version, resource.kind, resource.plural, resource.namespaced)
        return resource.namespaced and tenants_may_write(self._tenant_kinds, kind)

    def trusts_labels_of(self, item: Json) -> bool:
        """Whether the operator has vouched for them, by --trust-labels-until."""
        return self._trusted is not None and self._trusted.has_seen(item)

    def is_our_own(self, location: Locator) -> bool:
        is_namespace = (location.group, location.kind) == ("", "Namespace")
        return self._own_namespace == (location.name if is_namespace else location.namespace)

    def check(self, author: Author, location: Locator, version: str = "") -> Resource:
        """The resource to write to. Raises Hindrance if the author may not."""
        resource, shown = self._served.find(location.group, location.kind, version), author.show(location)
        if resource is None or resource.kind != location.kind:
            raise Hindrance("NotServed", f"the cluster does not serve the kind of {shown} in that version")
        if not (DNS_LABEL.fullmatch(location.namespace) if resource.namespaced else not location.namespace):
            raise Hindrance("Invalid", f"{shown} needs {'a valid' if resource.namespaced else 'no'} namespace")
        if location.name in ("", ".", "..") or set("/%") & set(location.name):
            raise Hindrance("Invalid", f"{shown} has no valid name")
        if self.is_our_own(location):
            raise Hindrance("NotAllowed", f"{shown}: no policy may write in our own namespace")
        if author.namespace and location.namespace != author.namespace:
            raise Hindrance("NotAllowed", f"{shown}: a namespaced policy writes only in its own namespace")
        if author.namespace and not self.tenants_may_write(resource):
            raise Hindrance("NotAllowed", f"namespaced policies may not write a {location.kind}: see --tenant-writes")
        return resource

    def check_source(self, author: Author, source: Locator) -> None:
        if author.namespace and source.namespace != author.namespace:
            raise Hindrance("NotAllowed", "a namespaced policy clones only from its own namespace")

    async def read(self, resource: Resource, location: Locator) -> Json:
        """The object as it is now, or None."""
        try:
            return await self._client.request("GET", path_of(resource, location.namespace, location.name))
        except ApiError as error:
            if error.status == 404:
                return None
            raise _explained(error, "get", resource, location.kind) from None

    async def has_gone(self, location: Locator, uid: str = "", *, known_since: float = float("inf")) -> bool:
        """Whether someone deleted this object. That its whole kind has gone, or has been put back, is not that."""
        resource = self._served.at(location)
        if resource is None:
            return False
        # A list tells an absent object from an absent resource, where a GET has 404 for both.
        path, query = path_of(resource, location.namespace), {"fieldSelector": name_selector(location.name)}
        items = list_at(await self._client.request("GET", path, query=query), "items")
        if any(uid in ("", uid_of(item)) and not is_terminating(item) for item in items):
            return False
        if "." not in resource.group:
            return True
        try:
            definition = await self._client.request("GET", definition_path(resource.group, resource.plural))
        except ApiError as error:
            if error.status != 404:
                raise
            await self._client.request("GET", path, query=query)  # It is still served, so it never had a CRD.
            return True
        return not is_terminating(definition) and created_at(definition) <= known_since

    async def create(self, author: Author, value: Json) -> Json:
        return await self._write(author, "create", "POST", value)

    async def update(self, author: Author, value: Json, *, applying: bool = False) -> Json:
        """`value` names the uid and the version that it replaces."""
        return await self._write(author, "update", "PATCH" if applying else "PUT", value)

    async def update_part(self, author: Author, location: Locator, version: str, subresource: str, value: Json) -> Json:
        """For the target of a mutation. With a subresource, `value` may be of another kind than `location`."""
        if (Locator.of(value).namespace, Locator.of(value).name) != (location.namespace, location.name):
            raise Hindrance("NotAllowed", f"a mutation may not rename {author.show(location)}")
        resource = self.check(author, location, version)
        path = path_of(resource, location.namespace, location.name, subresource)
        return await self._send(author, "update", resource, location, "PUT", path, value)

    async def rehearse(self, author: Author, value: Json) -> Json:
        """What an update would store. Nothing is stored."""
        location = Locator.of(value)
        resource = self.check(author, location, _version_of(value))
        path = path_of(resource, location.namespace, location.name)
        try:
            return await self._client.request("PUT", path, query={"dryRun": "All"}, body=value, timeout=_TIMEOUT)
        except ApiError as error:
            raise _explained(error, "update", resource, author.show(location)) from None

    def check_budget(self, author: Author) -> None:
        if not self.is_dry:
            self._budget.check(author.name, author.max_deletes)

    async def delete(self, author: Author, live: Json, propagation: str = "") -> None:
        """`live` has just been read. If the object has changed since, the API server answers 409."""
        location, metadata = Locator.of(live), live["metadata"]
        resource = self.check(author, location)
        options = {
            "preconditions": {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]},
            "propagationPolicy": propagation or "Background",
        }
        is_counted = not (self.is_dry or await self._goes_with_namespace(location))
        if is_counted:
            self._budget.spend(author.name, author.max_deletes)
        path = path_of(resource, location.namespace, location.name)
        try:
            await self._send(author, "delete", resource, location, "DELETE", path, options)
        except (ApiError, Hindrance) as error:
            if is_counted:
                self._budget.refund(author.name)
            if not (isinstance(error, ApiError) and error.status == 404):
                raise

    def samples(self) -> Iterable[Sample]:
        for verb in _VERBS:
            for outcome, counts in (("done", self._made), ("failed", self._failed)):
                labels = {"verb": verb, "outcome": outcome}
                yield Sample("reconcile_writes", "counter", "Writes to users' objects.", counts[verb], labels)

    async def _goes_with_namespace(self, location: Locator) -> bool:
        """Such a delete loses nothing, so namespaces that come and go pause no policy."""
        namespaces = self._served.find("", "Namespace")
        if not (location.namespace and namespaces):
            return False
        try:
            return is_terminating(await self.read(namespaces, Locator("", "Namespace", "", location.namespace)))
        except Hindrance:
            return False

    def _check_rewrites(self, author: Author, location: Locator) -> None:
        if monotonic() > self._minute_ends:
            self._minute_ends = monotonic() + 60
            self._rewrites.clear()
        if self._rewrites[location] >= MOST_REWRITES:
            raise Hindrance("Contended", f"{author.show(location)} keeps changing, so it is written less often")

    async def _write(self, author: Author, verb: str, method: str, value: Json) -> Json:
        location = Locator.of(value)
        resource = self.check(author, location, _version_of(value))
        path = path_of(resource, location.namespace, "" if method == "POST" else location.name)
        return await self._send(author, verb, resource, location, method, path, value)

    async def _send(
        self, author: Author, verb: str, resource: Resource, location: Locator, method: str, path: str, body: Json
    ) -> Json:
        if self._announce:
            self._announce(f"{verb} {location} for {author.name}")
            return with_metadata(body, uid=uid_of(body) or "dry-run")
        self._check_rewrites(author, location)
        await self._limiter.wait()
        query = {} if method == "DELETE" else {"fieldManager": FIELD_MANAGER}
        try:
            reply = await self._client.request(
                method,
                path,
                query=query | ({"force": "true"} if method == "PATCH" else {}),
                body=body,
                content_type="application/apply-patch+yaml" if method == "PATCH" else "application/json",
                timeout=_TIMEOUT,
            )
        except ApiError as error:
            self._failed[verb] += 1
            raise _explained(error, "patch" if method == "PATCH" else verb, resource, author.show(location)) from None
        self._made[verb] += 1
        self._rewrites[location] += 1
        log.info("written", verb=verb, object=author.show(location), author=author.name)
        return reply


def _version_of(value: Json) -> str:
    return str(value["apiVersion"]).rpartition("/")[2]


def _explained(error: ApiError, verb: str, resource: Resource, shown: str) -> KubeError:
    """The API server's message may quote the object, which may be a Secret. Only known parts of it are passed on."""
    if error.status == 409 or error.status >= 500 or (error.status == 404 and verb != "create"):
        return error
    if error.status == 403 and (lacking := re.search(r'cannot ([a-z]+) resource "[a-z0-9]+/?([a-z]*)"', error.message)):
        right = Right(lacking[1], resource.group, resource.plural, "", subresource=lacking[2])
        return Hindrance("Forbidden", describe_missing([right]))
    if error.status == 403 and "attempting to grant RBAC permissions" in error.message:
        right = Right("escalate" if resource.plural.endswith("roles") else "bind", resource.group, "clusterroles", "")
        return Hindrance("Forbidden", f"{shown} grants rights that reconcile lacks: give it those, or let it {right}")
    if error.status == 404 or "because it is being terminated" in error.message:
        return Hindrance("NoNamespace", f"the namespace of {shown} is absent, or is being deleted")
    if denial := _WEBHOOK.match(error.message):
        return Hindrance("Denied", f"the webhook {denial[1]} refused to {verb} {shown}")
    field = f" at {found[1]}" if (found := _BAD_FIELD.search(error.message)) else ""
    reason = "Invalid" if error.status in (400, 422) else "Denied"
    return Hindrance(reason, f"the API server refused to {verb} {shown} ({error.status}{field})")
