"""Where policy objects count, and the answer to their own admission reviews."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

from proxy.documents.fields import Fault, FieldError, Problem
from proxy.documents.files import Document
from proxy.kube.client import KubeClient
from proxy.kube.errors import KubeError
from proxy.model.memory_budget import Holding
from proxy.model.request import Request
from proxy.policy.classic.edits import edit_problems
from proxy.policy.kyverno_refusals import new_refusals
from proxy.policy.load import Loader
from proxy.policy.meaning import meaning_of
from proxy.policy.metadata import EXPIRES, expiry
from proxy.policy.weight import weigh
from proxy.sources.cluster.crd_defaults import CrdDefaults
from proxy.sources.cluster.policy_object import as_document, identity_of, is_tenants
from proxy.sources.cluster.quota import PolicyQuota
from proxy.sources.store import PolicyStore
from proxy.values.json import Json, dig, map_at, text_at
from proxy.values.wildcard import matches

T = TypeVar("T")


class Placement(NamedTuple):
    """Where policy objects count."""

    exception_namespaces: tuple[str, ...]
    left_out: frozenset[str]

    def problem(self, kind: str, namespace: str) -> Problem | None:
        place = ("metadata", "namespace")
        if kind == "PolicyException":
            if not any(matches(pattern, namespace) for pattern in self.exception_namespaces):
                message = f'exceptions in "{namespace}" do not count, as --exception-namespace does not list it'
                return Problem(Fault.NEEDS_SETTING, place, message, setting="--exception-namespace")
        elif namespace in self.left_out:
            return Problem(Fault.UNSUPPORTED, place, f'requests in "{namespace}" are never checked')
        return None


def _expiry_problem(kind: str, expires: str) -> Problem | None:
    """Only for our annotation. Kyverno stores an exception whose `expiresAt` has passed, so a sync of one must work."""
    if kind != "PolicyException" or not expires:
        return None
    try:
        expired = expiry({"metadata": {"annotations": {EXPIRES: expires}}}) <= time.time()
    except FieldError:
        return None  # The loader reports it.
    path = ("metadata", "annotations", EXPIRES)
    return Problem(Fault.INVALID, path, f"the exception expired at {expires}") if expired else None


def changed_document(request: Request) -> Document | None:
    """The policy object under review, unless the write leaves its meaning as it was."""
    item, old = request.object, request.old_object
    if type(item) is not dict or (type(old) is dict and meaning_of(item) == meaning_of(old)):
        return None
    name = request.name  # With generateName it may have none yet.
    return as_document(meaning_of({**item, "metadata": {**map_at(item, "metadata"), "name": name}}))


class PolicyVerdict(NamedTuple):
    denial: str = ""
    warnings: Sequence[str] = ()


class PolicyCheck:
    def __init__(
        self, store: PolicyStore, placement: Placement, quota: PolicyQuota, client: KubeClient | None = None
    ) -> None:
        self.defaults = CrdDefaults(client)
        self.placement = placement
        self.quota = quota
        self._store = store
        self._weights: Mapping[str, int] = {}
        # A thread goes on when its review is given up, so only the number of threads bounds what is being compiled.
        self._for_tenants = ThreadPoolExecutor(2, "check-namespaced")
        self._for_cluster = ThreadPoolExecutor(1, "check")
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def shared_out(self, quota: PolicyQuota, weights: Mapping[str, int]) -> None:
        """What namespaces hold now, and the weight in force of each object by its uid."""
        self.quota, self._weights = quota, weights

    async def review(self, request: Request) -> str:
        """Why the object is refused, or the empty string."""
        item, document = request.object, changed_document(request)
        if document is None:
            return ""  # A label or a finalizer can always be changed, even on a policy that we cannot run.
        _, kind, namespace, _ = identity_of(item)
        misplaced = self.placement.problem(kind, namespace)
        expired = _expiry_problem(kind, text_at(item, "metadata", "annotations", EXPIRES))
        problems = [problem for problem in (misplaced, expired) if problem]
        if self._in_files(item):
            problems.append(Problem(Fault.INVALID, ("metadata", "name"), "a file given to --policies has this name"))
        problems += edit_problems(request.old_object, item)
        if not misplaced:
            async with self._turns.setdefault(namespace, asyncio.Lock()):
                problems += await self._problems(document, request.old_object, namespace)
        lines = "".join(f"\n  {problem.fault}: {problem}" for problem in problems)
        return lines and f"{document.source} cannot be used:{lines}"

    async def _problems(self, document: Document, old: Json, namespace: str) -> list[Problem]:
        """Nothing is put in force, and a policy that is too large is not compiled."""
        limited = is_tenants(document.value)
        weight = weigh(document.value, self.quota.limit if limited else float("inf"))
        growth = weight - self._weights.get(str(dig(document.value, "metadata", "uid")), 0)
        if limited and growth > 0 and (problem := self.quota.problem_of_growth(namespace, growth)):
            return [problem]

        async def prepare(version: Document) -> list[Problem]:
            return await self._off_the_loop(version, weight, partial(Loader(self._store.options).prepare, version))

        try:
            problems = (await self.defaults.prepare(document, prepare)).problems
        except KubeError:
            problems = await prepare(document)
        return list(problems) or await self._off_the_loop(document, weight, partial(new_refusals, document.value, old))

    def accepts_size(self, document: Document) -> bool:
        """A policy that the selector leaves to others is admitted whatever it weighs, and must not be compiled."""
        return not is_tenants(document.value) or weigh(document.value, self.quota.limit) <= self.quota.limit

    async def in_turn(self, document: Document, work: Callable[[], T]) -> T:
        """More work on a document that `review` has accepted, within the same bounds."""
        async with self._turns.setdefault(text_at(document.value, "metadata", "namespace"), asyncio.Lock()):
            return await self._off_the_loop(document, weigh(document.value, float("inf")), work)

    async def _off_the_loop(self, document: Document, weight: int, work: Callable[[], T]) -> T:
        held = Holding(self._store.account, "")
        held.resize(weight)
        try:
            threads = self._for_tenants if is_tenants(document.value) else self._for_cluster
            return await asyncio.wrap_future(threads.submit(work))
        finally:
            held.release()

    def _in_files(self, item: Json) -> bool:
        identity = identity_of(item)
        return any(identity_of(document.value) == identity for document in self._store.documents("files"))
