"""Policies through the loader and the reviewer, with no server in between."""

from proxy.documents.files import Document, parse_yaml
from proxy.model.request import Request
from proxy.model.rule import Phase
from proxy.model.scope import Runtime
from proxy.policy.load import Loader
from proxy.policy.options import CompileOptions
from proxy.review.reviewer import Reviewer
from proxy.review.routing import Delivery, RoutingSnapshot
from proxy.review.runner import ADMISSION, InlineRunner
from tests.support import reviews

NO_AUTOGEN = {"pod-policies.kyverno.io/autogen-controllers": "none"}
WITH_PASSES = ADMISSION._replace(keeps_passes=True)


def load(*documents, **options):
    return Loader(CompileOptions(**options)).load([Document(document, "policy.yaml") for document in documents])


def problems_of(*documents, **options):
    return [str(finding.problem) for finding in load(*documents, **options).findings]


def problems(**rule):
    """What the loader says about a rule, as one text."""
    return "\n".join(map(str, load(reviews.policy(**rule)).findings))


def data(value):
    return parse_yaml(value) if isinstance(value, str) else value


class Engine:
    """`bundle` stands in for documents that are loaded already. A rule has time enough to outlast a stall."""

    def __init__(self, *documents, bundle=None, host=None, broken=False, **options):
        self.bundle = bundle or load(*documents, **{"rule_timeout": 25, **options})
        assert broken or not self.bundle.findings, [str(finding) for finding in self.bundle.findings]
        explain = options.get("explain", False)
        self.snapshot = RoutingSnapshot.of(self.bundle.policies, self.bundle.exceptions, explain=explain)
        self.policies = self.snapshot.policy_set
        self.host = host or Runtime()

    def request(self, resource, *arguments, **fields):
        return Request(reviews.review(resource, *arguments, **fields)["request"])

    def reviewer(self, runner=None, mode=ADMISSION, jurisdiction=None):
        return Reviewer(lambda: self.snapshot, runner or InlineRunner(self.host), mode, jurisdiction)

    def review(self, request, phase=Phase.VALIDATE, mode=WITH_PASSES):
        return self.reviewer(mode=mode).review_blocking(request, Delivery(phase))

    def results(self, resource, *arguments, **fields):
        return list(self.review(self.request(resource, *arguments, **fields)).results)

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
        return self.review(self.request(resource, *arguments, **fields)).decision()

    def mutated(self, resource, *arguments, **fields):
        review = self.review(self.request(resource, *arguments, **fields), Phase.MUTATE, ADMISSION)
        return review.object, review.decision()


class Run:
    """What an `Engine` makes of one object in both phases.

    `outcome` is the last rule's, or None. `object` is the object after all mutations. With `explain`, `scope` is the
    one that the last rule left its trace in.
    """

    def __init__(self, bundle, resource, operation="CREATE", host=None, explain=False, **fields):
        engine = Engine(bundle=bundle, host=host, explain=explain)
        engine.host.explained = lambda scope, _: setattr(self, "scope", scope)
        request = engine.request(resource, operation, **fields)
        mutation = engine.review(request, Phase.MUTATE)
        self.object = mutation.object
        results = [*mutation.results, *engine.review(request.changed({"object": self.object})).results]
        self.outcome = results[-1].outcome if results else None
        self.status = self.outcome and self.outcome.status.value
        self.message = self.outcome and self.outcome.message


def thing(spec=None, **metadata):
    """An object of a kind that has no schema."""
    metadata = {"name": "one", "namespace": "default", **metadata}
    return {"apiVersion": "example.test/v1", "kind": "Thing", "metadata": metadata, "spec": spec}
