"""Policies through the loader and the engine, with no server in between."""

from proxy.documents.files import Document
from proxy.engine.decision import decide
from proxy.engine.evaluate import mutate, validate
from proxy.engine.policy_set import PolicySet
from proxy.model.request import Request
from proxy.model.rule import Phase
from proxy.model.scope import Runtime, Scope
from proxy.policy.load import Loader
from proxy.policy.options import CompileOptions
from tests.support.reviews import review


def load(*documents, **options):
    return Loader(CompileOptions(**options)).load([Document(document, "policy.yaml") for document in documents])


def problems_of(*documents, **options):
    return [str(finding.problem) for finding in load(*documents, **options).findings]


class Engine:
    def __init__(self, *documents, host=None, broken=False, **options):
        self.bundle = load(*documents, **options)
        assert broken or not self.bundle.findings, [str(finding) for finding in self.bundle.findings]
        self.policies = PolicySet(self.bundle.policies, self.bundle.exceptions, explain=options.get("explain", False))
        self.host = host or Runtime()

    def request(self, resource, *arguments, **fields):
        return Request(review(resource, *arguments, **fields)["request"])

    def results(self, resource, *arguments, **fields):
        request = self.request(resource, *arguments, **fields)
        return validate(self.policies.plan(Phase.VALIDATE, request), Scope(request, self.host), keep_passes=True)

    def statuses(self, resource, *arguments, **fields):
        return {result.rule.name: result.outcome.status for result in self.results(resource, *arguments, **fields)}

    def outcome(self, resource, *arguments, **fields):
        """The outcome of the only rule that gives one, or None."""
        results = self.results(resource, *arguments, **fields)
        assert len(results) <= 1
        return results[0].outcome if results else None

    def status(self, resource, *arguments, **fields):
        outcome = self.outcome(resource, *arguments, **fields)
        return outcome and outcome.status

    def decide(self, resource, *arguments, **fields):
        return decide(self.request(resource, *arguments, **fields), self.results(resource, *arguments, **fields))

    def mutated(self, resource, *arguments, **fields):
        request = self.request(resource, *arguments, **fields)
        scope = Scope(request, self.host)
        results = mutate(self.policies.plan(Phase.MUTATE, request), scope)
        return scope.object, decide(request, results)


def thing(spec=None, **metadata):
    """An object of a kind that has no schema."""
    metadata = {"name": "one", "namespace": "default", **metadata}
    return {"apiVersion": "example.test/v1", "kind": "Thing", "metadata": metadata, "spec": spec}
