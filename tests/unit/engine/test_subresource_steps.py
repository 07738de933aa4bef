"""What an object's rules make of its subresources, where no API server is needed to tell."""

import pytest

from proxy.engine.evaluate import validate
from proxy.model.lookup import Reply
from proxy.model.request import Request
from proxy.model.rule import Phase
from proxy.model.scope import Runtime, Scope
from tests.support.engine import Engine
from tests.support.reviews import deployment, label_policy, pod, policy, review

LIMIT = policy(kinds=["Deployment"], validate={"pattern": {"spec": {"replicas": "<=3"}}})


class Storing(Runtime):
    def __init__(self):
        self.asked = []

    def peek(self, lookup, scope):
        self.asked.append(lookup.path.name)
        return Reply(deployment(pod()))


def scale(replicas):
    metadata = {"name": "another", "namespace": "default"}
    return {"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": metadata, "spec": {"replicas": replicas}}


def scaling(host, before, after, **fields):
    parent = {"group": "apps", "version": "v1", "resource": "deployments"}
    sent = review(scale(after), "UPDATE", old=scale(before), subResource="scale", name="web")["request"]
    request = Request(sent | {"resource": parent} | fields)
    results = validate(Engine(LIMIT).policies.plan(Phase.VALIDATE, request), Scope(request, host), keep_passes=True)
    return [result.outcome.status for result in results]


def test_the_object_to_scale_is_the_one_that_the_request_names():
    host = Storing()
    assert scaling(host, 1, 9) == ["fail"] and host.asked == ["web"]


def test_a_scale_that_changes_nothing_reads_nothing():
    host = Storing()
    assert scaling(host, 9, 9) == [] and not host.asked


def test_an_object_to_scale_that_cannot_be_read_is_an_error():
    assert scaling(Runtime(), 1, 2) == ["error"]


@pytest.mark.parametrize("fields", [{"name": ".."}, {"name": ""}, {"name": "a/status"}, {"namespace": ""}])
def test_a_request_to_scale_cannot_steer_the_read(fields):
    host = Storing()
    assert scaling(host, 1, 2, **fields) == ["error"] and not host.asked


@pytest.mark.parametrize(
    ("user", "labels", "status"),
    [
        ("dev", {"other": "b"}, "fail"),
        ("dev", {"team": "a"}, None),
        ("system:kube-scheduler", {"other": "b"}, None),
        ("system:serviceaccount:kube-system:job-controller", {"other": "b"}, None),
    ],
)
def test_a_status_is_judged_only_if_it_changes_metadata_outside_the_control_plane(user, labels, status):
    sent = {"old": pod(labels={"team": "a"}), "subResource": "status", "user": user}
    assert Engine(label_policy()).status(pod(labels=labels), "UPDATE", **sent) == status


def test_a_cel_policy_can_exclude_one_subresource():
    def rules(resource):
        return [{"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource], "operations": ["UPDATE"]}]

    constraints = {"resourceRules": rules("pods"), "excludeResourceRules": rules("pods/resize")}
    spec = {"matchConstraints": constraints, "validations": [{"expression": "false"}]}
    header = {"apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy", "metadata": {"name": "cel"}}
    engine = Engine(header | {"spec": spec})
    assert engine.status(pod(), "UPDATE", old=pod(), subResource="resize") is None
    assert engine.status(pod(), "UPDATE", old=pod(), subResource="ephemeralcontainers") == "fail"
