"""The policies in force, gathered from every source."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence

from proxy.documents.fields import Problem
from proxy.documents.files import Document
from proxy.model.memory_budget import Holding, MemoryBudget, Tenure
from proxy.model.rule import Policy
from proxy.model.sample import Sample
from proxy.policy.load import Bundle, Finding, Loader
from proxy.policy.options import CompileOptions
from proxy.policy.weight import weigh
from proxy.review.routing import RoutingSnapshot

Sources = Mapping[str, Sequence[Document]]


class PolicyStore:
    """Compiles on a thread, so that reviews go on with the set before, and then swaps in one step."""

    def __init__(
        self, options: CompileOptions, budget: MemoryBudget | None = None, *, builds_ahead: bool = False
    ) -> None:
        """`builds_ahead` is for a process whose callers wait: code that a review generates holds up all others."""
        self._builds_ahead = builds_ahead
        self.account = (budget or MemoryBudget()).account("policies", Tenure.STANDING)
        self._plans = self.account.budget.account("plans", Tenure.STANDING)
        self._held = Holding(self.account, "")
        self._weights: dict[Document, int] = {}
        self.options = options
        self.current = RoutingSnapshot.of(())
        self._loader = Loader(options)
        self.bundle: Bundle = self._loader.load(())
        self._sources: Sources = {}
        self._subscribers: list[Callable[[], object]] = []
        self._turn = asyncio.Lock()
        self._swaps = 0

    def documents(self, source: str) -> Sequence[Document]:
        return self._sources.get(source, ())

    def subscribe(self, callback: Callable[[], object]) -> None:
        """Have it called after each swap."""
        self._subscribers.append(callback)

    def snapshot_of(self, policies: Iterable[Policy]) -> RoutingSnapshot:
        """Other policies, under the exceptions in force."""
        return RoutingSnapshot.of(policies, self.bundle.exceptions, account=self._plans)

    async def prepare(self, document: Document) -> list[Problem]:
        """The problems of a document that is likely to come into force next. It is not compiled twice."""
        async with self._turn:
            return await asyncio.to_thread(self._loader.prepare, document)

    async def replace(
        self, source: str, documents: Iterable[Document], *, only_if_clean: bool = False
    ) -> list[Finding]:
        """Put these in force in place of the source's earlier ones, and return what is wrong with them."""
        own = list(documents)
        given = set(own)
        async with self._turn:
            sources = {**self._sources, source: own}
            bundle, snapshot = await asyncio.to_thread(self._compile, sources)
            findings = [finding for finding in bundle.findings if finding.document in given]
            if not (findings and only_if_clean):
                self._sources, self.bundle, self.current = sources, bundle, snapshot
                self._held.resize(sum(self._weights.values()))
                self._swaps += 1
                for callback in self._subscribers:
                    callback()
        return findings

    def _compile(self, sources: Sources) -> tuple[Bundle, RoutingSnapshot]:
        # Files come first, so that nothing in the cluster can push out a policy that the operator gave.
        names = sorted(sources, key=lambda name: name != "files")
        documents = [document for name in names for document in sources[name]]
        bundle = self._loader.load(documents)
        self._weights = {each: self._weights.get(each) or weigh(each.value) for each in documents}
        snapshot = RoutingSnapshot.of(bundle.policies, bundle.exceptions, account=self._plans)
        if self._builds_ahead:
            snapshot.policy_set.build_common_rules()
        return bundle, snapshot

    def samples(self) -> Iterable[Sample]:
        policies = self.bundle.policies
        yield Sample("policies", "gauge", "Policies in force.", len(policies))
        yield Sample("rules", "gauge", "Rules in force, with autogen.", sum(len(policy.rules) for policy in policies))
        yield Sample("policy_problems", "gauge", "Problems in the policies in force.", len(self.bundle.findings))
        yield Sample("policy_swaps", "counter", "Times that a new policy set came into force.", self._swaps)
