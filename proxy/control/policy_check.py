"""Whether a policy object in the cluster can run, and the answer to its own admission review."""

import asyncio
import time
from typing import Final, NamedTuple

from proxy.control.policy_store import PolicyStore
from proxy.model.fields import Fault, FieldError, Problem
from proxy.model.request import Request
from proxy.policy.compiling import EXPIRES, expiry
from proxy.policy.load import Loader
from proxy.values.data import Json, dig, map_at, text_at
from proxy.values.documents import Document
from proxy.values.wildcard import matches

_KEPT_METADATA: Final = ("name", "namespace", "uid", "labels", "annotations")


def as_document(item: Json) -> Document:
    """Without what the API server and controllers keep changing, so that an equal document is an unchanged one."""
    metadata = map_at(item, "metadata")
    value = {key: part for key, part in item.items() if key != "status"}
    value["metadata"] = {key: metadata[key] for key in _KEPT_METADATA if key in metadata}
    return Document(value, "/".join(filter(None, identity_of(item)[1:])))


def identity_of(item: Json) -> tuple[str, str, str, str]:
    """Group, kind, namespace and name."""
    group = text_at(item, "apiVersion").partition("/")[0]
    return group, text_at(item, "kind"), text_at(item, "metadata", "namespace"), text_at(item, "metadata", "name")


class Placement(NamedTuple):
    """Where policy objects count."""

    exception_namespaces: tuple[str, ...]
    left_out: frozenset[str]

    def problem(self, item: Json) -> Problem | None:
        _, kind, namespace, _ = identity_of(item)
        place = ("metadata", "namespace")
        if kind == "PolicyException":
            if not any(matches(pattern, namespace) for pattern in self.exception_namespaces):
                message = f'exceptions in "{namespace}" do not count, as --exception-namespace does not list it'
                return Problem(Fault.NEEDS_SETTING, place, message, setting="--exception-namespace")
        elif namespace in self.left_out:
            return Problem(Fault.UNSUPPORTED, place, f'requests in "{namespace}" are never checked')
        return None


def expiry_problem(item: Json) -> Problem | None:
    try:
        expired = text_at(item, "kind") == "PolicyException" and expiry(item) <= time.time()
    except FieldError:
        return None  # The loader reports it.
    path = ("metadata", "annotations", EXPIRES)
    return Problem(Fault.INVALID, path, f"the exception expired at {dig(item, *path)}") if expired else None


class PolicyCheck:
    def __init__(self, store: PolicyStore, placement: Placement) -> None:
        self.placement = placement
        self._store = store
        self._reviewing = asyncio.Semaphore(2)  # The store compiles on the same threads, and must find one free.

    async def problems(self, document: Document) -> list[Problem]:
        """Of this document by itself. Nothing is put in force."""
        bundle = await asyncio.to_thread(Loader(self._store.options).load, [document])
        return [finding.problem for finding in bundle.findings]

    async def review(self, request: Request) -> str:
        """Why the object is refused, or the empty string."""
        item, old = request.object, request.old_object
        if type(item) is not dict or _meaning(item) == _meaning(old):
            return ""  # A label or a finalizer can always be changed, even on a policy that we cannot run.
        name = request.name  # With generateName it may have none yet.
        document = as_document({**item, "metadata": {**map_at(item, "metadata"), "name": name}})
        problems = [problem for problem in (self.placement.problem(item), expiry_problem(item)) if problem]
        if self._in_files(item):
            problems.append(Problem(Fault.INVALID, ("metadata", "name"), "a file given to --policies has this name"))
        async with self._reviewing:
            problems += await self.problems(document)
        lines = "".join(f"\n  {problem.fault}: {problem}" for problem in problems)
        return lines and f"{document.source} cannot be used:{lines}"

    def _in_files(self, item: Json) -> bool:
        identity = identity_of(item)
        return any(identity_of(document.value) == identity for document in self._store.documents("files"))


def _meaning(item: Json) -> Json:
    annotations = map_at(item, "metadata", "annotations")
    read = {key: value for key, value in annotations.items() if key.startswith(("admission-proxy/", "pod-policies."))}
    return item is None, dig(item, "spec"), read
