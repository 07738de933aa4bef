"""Loads one classic rule and runs it on objects, with no server."""

from proxy.documents.files import Document, parse_yaml
from proxy.engine import evaluate
from proxy.engine.policy_set import PolicySet
from proxy.model.request import Request
from proxy.model.rule import Phase
from proxy.model.scope import Runtime, Scope
from proxy.policy.load import Loader
from proxy.policy.options import CompileOptions
from tests.support import reviews

NO_AUTOGEN = {"pod-policies.kyverno.io/autogen-controllers": "none"}


def load(*documents, **options):
    return Loader(CompileOptions(**options)).load(Document(document, "test") for document in documents)


def problems(**rule):
    """What the loader says about a rule, as one text."""
    return "\n".join(map(str, load(reviews.policy(**rule)).findings))


def data(value):
    return parse_yaml(value) if isinstance(value, str) else value


class Run:
    """`outcome` is the last rule's, or None. `object` is the object after all mutations."""

    def __init__(self, bundle, resource, operation="CREATE", host=None, explain=False, **request):
        assert not bundle.findings, list(map(str, bundle.findings))
        request = Request(reviews.review(resource, operation, **request)["request"])
        policies = PolicySet(bundle.policies, bundle.exceptions, explain=explain)
        self.scope = Scope(request, host or Runtime())
        results = evaluate.mutate(policies.plan(Phase.MUTATE, request), self.scope, keep_passes=True)
        self.object = self.scope.object
        results += evaluate.validate(policies.plan(Phase.VALIDATE, request), self.scope, keep_passes=True)
        self.outcome = results[-1].outcome if results else None
        self.status = self.outcome and self.outcome.status.value
        self.message = self.outcome and self.outcome.message
