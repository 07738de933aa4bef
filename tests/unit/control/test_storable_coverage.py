"""However many namespaces the policies list, the webhooks can be stored and miss no request."""

import orjson
import pytest

from proxy.control.webhooks.coverage import beyond, widened
from proxy.control.webhooks.coverer import Coverer
from proxy.control.webhooks.layout import read_coverage
from proxy.control.webhooks.render import left_out_namespaces
from proxy.control.webhooks.storable_coverage import storable_coverage
from tests.support.reviews import policy
from tests.support.webhook_calls import Attempt, calls_for
from tests.unit.control.test_coverage import INSTALLATION, RESOURCES, coverage, denying, rules_of
from tests.unit.control.test_tenant_webhooks import ETCD_LIMIT, STAMP, rendered

MANY = [f"{index:063}" for index in range(25_000)]


def storable(*documents):
    return storable_coverage(Coverer(RESOURCES, left_out_namespaces(INSTALLATION)), rules_of(*documents))


def paths_called(hooks, namespace):
    return [call.path for call in calls_for(hooks, Attempt("", "v1", "pods", "CREATE", namespace))]


@pytest.mark.parametrize(("block", "bound"), [("match", MANY[0]), ("exclude", "other")], ids=["match", "exclude"])
def test_a_list_that_is_too_long_is_given_up_and_the_other_configuration_keeps_its_own(block, bound):
    kinds = {"kinds": ["Pod"]} if block == "match" else {}
    listing = policy(validate={"deny": {}}, **{block: {"resources": {"namespaces": MANY, **kinds}}})
    wanted = storable(listing, policy("stamp", namespace="a", mutate=STAMP))
    hooks = rendered(widened(wanted, read_coverage(rendered(storable(denying(["Pod"], namespace="b"))))))
    assert len(orjson.dumps(hooks)) < ETCD_LIMIT and not beyond(wanted, read_coverage(hooks))
    assert paths_called(hooks, bound) == ["/validate/fail"]
    assert "/mutate/fail" in paths_called(hooks, "a")


def test_no_condition_is_longer_than_cel_parses():
    stamp = policy(kinds=["Namespace"], exclude={"resources": {"namespaces": MANY[:2000]}}, mutate=STAMP)
    conditions = [each for hook in rendered(storable(stamp)) for each in hook.get("matchConditions", [])]
    assert max(len(each["expression"]) for each in conditions) <= 100_000


def test_lists_that_fit_are_kept():
    listing = policy(match={"resources": {"kinds": ["Pod"], "namespaces": MANY[:5000]}}, validate={"deny": {}})
    assert storable(listing) == coverage(listing)
