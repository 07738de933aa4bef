"""Which updates of an object that already fails a rule are excused."""

import copy

import pytest

from proxy.model.lookup import Reply
from proxy.model.scope import Runtime
from tests.support.engine import Engine, thing
from tests.support.reviews import deployment, label_policy, pod, policy, restricted_pod

EXCUSED, DENIED = "excused", "denied"
PRIVILEGED = {"securityContext": {"privileged": True}}


def condition(key, operator, value):
    return {"key": f"{{{{ {key} }}}}", "operator": operator, "value": value}


def deny(*every, some=None):
    return {"deny": {"conditions": {"all": list(every), **({"any": some} if some else {})}}}


def verdict(documents, old, new, host=None, **request):
    engine = Engine(*(documents if type(documents) is list else [documents]), host=host, rule_timeout=60)
    outcome = engine.outcome(copy.deepcopy(new), "UPDATE", old=copy.deepcopy(old), **request)
    return EXCUSED if outcome.excused else DENIED if outcome.status == "fail" else outcome.status


def of_spec(validate, old, new, host=None, **rule):
    """The verdict on an update of a Thing's spec, which also adds a label."""
    document = policy(kinds=["Thing"], validate=validate, **rule)
    return verdict(document, thing(old), thing(new, labels={"new": "label"}), host)


def container(name, **fields):
    return {"name": name, "image": "web:1", **fields}


TOO_MANY = condition("request.object.spec.size", "GreaterThan", 5)
NOT_ADMIN = condition("request.userInfo.username", "NotEquals", "admin")
BIG = {"size": 9}


@pytest.mark.parametrize(
    "validate",
    [
        {"deny": {}},
        deny(NOT_ADMIN),
        deny(NOT_ADMIN, TOO_MANY),
        deny(some=[TOO_MANY, NOT_ADMIN]),
        deny(TOO_MANY, some=[condition("serviceAccountName", "NotEquals", "deployer")]),
        deny(condition("request.object.metadata.name", "NotEquals", "{{ request.userInfo.username }}")),
        deny(condition("request.operation", "AnyIn", ["CREATE", "UPDATE"])),
        deny(condition("request.operation", "Equals", "UPDATE"), TOO_MANY),
        deny(some=[TOO_MANY, condition("request.namespace", "Equals", "default")]),
        deny(condition("request.oldObject.spec.size", "Equals", "{{ request.object.spec.size }}")),
        deny(condition('request."oldObject".spec.size', "GreaterThan", 5), TOO_MANY),
        deny(condition("contains('{{ request.userInfo.username }}', 'dev')", "Equals", True), TOO_MANY),
        {"pattern": {"metadata": {"name": "{{ request.userInfo.username }}"}}},
        {"pattern": {"spec": {"size": ">{{ request.oldObject.spec.size }}"}}},
        {"foreach": [{"list": "request.userInfo.groups", **deny(condition("element", "NotEquals", "admins"))}]},
        {"foreach": [{"list": "[request.oldObject.spec]", "pattern": {"size": "<5"}}]},
        {"foreach": [{"list": "[request.object.spec]", "deny": {}}]},
    ],
)
def test_a_failure_that_comes_from_the_write_is_never_excused(validate):
    assert of_spec(validate, BIG, BIG) == DENIED


@pytest.mark.parametrize(
    "validate",
    [
        deny(TOO_MANY),
        deny(TOO_MANY, condition("request.operation || 'BACKGROUND'", "NotEquals", "DELETE")),
        deny(TOO_MANY, some=[condition("request.operation", "Equals", each) for each in ("CREATE", "UPDATE")]),
        deny(some=[TOO_MANY, condition("request.userInfo.username", "Equals", "intruder")]),
        deny(some=[TOO_MANY, condition("request.object.spec.absent", "Equals", 1)]),
        {"pattern": {"spec": {"size": "<5"}, "metadata": {"name": "!{{ request.userInfo.username }}"}}},
    ],
)
def test_a_failure_of_the_content_is_excused_while_its_value_stays(validate):
    assert of_spec(validate, BIG, BIG) == EXCUSED
    assert of_spec(validate, BIG, {"size": 10}) == DENIED


@pytest.mark.parametrize(
    ("path", "expected"), [("object.spec.size", EXCUSED), ("oldObject.spec.size", DENIED), ("userInfo", DENIED)]
)
def test_variables_carry_where_their_value_came_from(path, expected):
    context = [
        {"name": "first", "variable": {"jmesPath": f"request.{path}"}},
        {"name": "second", "variable": {"value": "{{ to_string(first) }}/{{ request.object.spec.size }}"}},
    ]
    assert of_spec(deny(condition("second", "NotEquals", "small")), BIG, BIG, context=context) == expected


def test_a_rule_that_lets_the_content_be_created_freezes_it():
    updates = {"resources": {"kinds": ["Thing"], "operations": ["UPDATE"]}}
    assert of_spec(deny(TOO_MANY), BIG, BIG, match=updates) == DENIED
    assert (
        of_spec(deny(TOO_MANY), BIG, BIG, preconditions=[condition("request.operation", "Equals", "UPDATE")]) == DENIED
    )
    assert of_spec({"pattern": {"spec": {"size": "<5"}}}, BIG, BIG, match=updates) == EXCUSED


def test_a_rule_that_did_not_apply_to_the_stored_object_had_no_failure():
    small = {"pattern": {"spec": {"size": "<5"}}}
    live = [condition("request.object.spec.live", "Equals", True)]
    assert of_spec(small, BIG | {"live": True}, BIG | {"live": True}, preconditions=live) == EXCUSED
    assert of_spec(small, BIG | {"live": False}, BIG | {"live": True}, preconditions=live) == DENIED
    changed = [condition("request.object.spec.tag", "NotEquals", "{{ request.oldObject.spec.tag }}")]
    assert of_spec(small, BIG | {"tag": "a"}, BIG | {"tag": "b"}, preconditions=changed) == DENIED
    labelled = {"resources": {"kinds": ["Thing"], "selector": {"matchLabels": {"new": "label"}}}}
    assert of_spec(small, BIG, BIG, match=labelled) == DENIED


LIST = "request.object.spec.list"
ONE_READY = {"pattern": {"spec": {"^(list)": [{"ready": True}]}}}


@pytest.mark.parametrize(
    ("validate", "old", "new", "expected"),
    [
        ({"pattern": {"spec": {"X(list)": None}}}, ["a"], ["a", "b"], DENIED),
        ({"pattern": {"spec": {"X(list)": None}}}, ["a"], ["a", "a"], DENIED),
        ({"pattern": {"spec": {"X(list)": None}}}, ["a", "b", "c"], ["c", "a"], EXCUSED),
        ({"pattern": {"spec": {"list": [{"v": 1}]}}}, [{"v": 2}], [{"v": 2}, {"v": 2}], DENIED),
        ({"pattern": {"spec": {"list": [{"v": 1}]}}}, [{"v": 2}], [{"v": 1}, {"v": 2}], EXCUSED),
        ({"pattern": {"spec": {"list": [{"v": 1}]}}}, [{"v": 2, "host": "a"}], [{"v": 2, "host": "b"}], DENIED),
        ({"pattern": {"spec": {"list": [{"v": 1}]}}}, [{"v": 0}], [{"v": False}], DENIED),
        ({"pattern": {"spec": {"list": {"a": "*", "b": "*"}}}}, {"a": 1}, {"b": 1}, DENIED),
        ({"pattern": {"spec": {"list": {"=(a)": 1}}}}, None, None, EXCUSED),
        (ONE_READY, [container("a")], [container("a", image="web:2")], EXCUSED),
        (ONE_READY, [container("a")], [container("a"), container("b")], DENIED),
        (deny(condition(LIST, "AnyIn", ["x*"])), ["x1", "a"], ["b", "x1"], EXCUSED),
        (deny(condition(LIST, "AnyIn", ["x*"])), ["x1"], ["x2"], DENIED),
        (deny({"key": "x", "operator": "AnyIn", "value": f"{{{{ {LIST} }}}}"}), ["x"], ["a", "x"], EXCUSED),
        (deny({"key": "x", "operator": "AnyIn", "value": f"{{{{ {LIST} }}}}"}), ["x"], ["x", "x"], DENIED),
        (deny({"key": "x", "operator": "AnyIn", "value": f"{{{{ {LIST} }}}}"}), ["x"], ["*"], DENIED),
        (deny({"key": "ALL", "operator": "AnyNotIn", "value": f"{{{{ {LIST} }}}}"}), ["a", "b"], ["a"], DENIED),
        (deny({"key": "x", "operator": "AnyNotIn", "value": "{{ keys(request.object.metadata) }}"}), 1, 1, EXCUSED),
        (deny(condition(f"regex_match('^v', {LIST})", "Equals", False)), "one", "one", EXCUSED),
        (deny(condition(f"regex_match('^v', '{{{{ {LIST} }}}}')", "Equals", False)), "one", "two", DENIED),
        (
            {"foreach": [{"list": LIST, **deny(condition("element.v", "Equals", 2))}]},
            [{"v": 2}],
            [{"v": 2}, {}],
            DENIED,
        ),
    ],
)
def test_places_and_values(validate, old, new, expected):
    assert of_spec(validate, {"list": old}, {"list": new}) == expected


@pytest.mark.parametrize(
    "test",
    [
        condition(f"{LIST}[?path] | length(@)", "GreaterThan", 0),
        condition(f"length({LIST}[?path != null]) > `0`", "Equals", True),
        condition(f"length({LIST}[?starts_with(path || '', '/')]) == `0`", "Equals", False),
        condition(f"[{LIST}][*][?path][] | length(@)", "NotEquals", 0),
        condition("count", "GreaterThan", 0),
        condition(f"length([{LIST}[?path], {LIST}[?other]][])", "GreaterThan", 0),
        condition("request.object.spec.[list[?path], list[?other]][] | length(@)", "GreaterThan", 0),
        condition("request.object.spec.length(list[?path])", "GreaterThan", 0),
        condition(f"length({LIST}[].path)", "GreaterThan", 0),
        condition(f"{LIST}[*].path || `[]` | length(@)", "GreaterThan", 0),
        condition(f"length({LIST}[?contains(keys(@), 'path')])", "GreaterThan", 0),
    ],
)
def test_a_count_does_not_hide_what_was_counted(test):
    def updated(*items):
        context = [{"name": "count", "variable": {"jmesPath": f"length({LIST}[?path])"}}]
        return of_spec(deny(test), {"list": [container("a", path="/var/log")]}, {"list": list(items)}, context=context)

    assert updated(container("b"), container("a", path="/var/log", image="web:2")) == EXCUSED
    assert updated(container("a", path="/")) == DENIED
    assert updated(container("a"), container("b", path="/var/log")) == DENIED
    assert updated(container("a", path="/var/log"), container("b", path="/var/log")) == DENIED


@pytest.mark.parametrize("key", [f"contains({LIST}, 'root')", f"{LIST}[] | contains(@, 'use') || contains(@, 'root')"])
def test_a_verdict_does_not_hide_a_second_violation(key):
    validate = deny(condition(key, "Equals", True))
    assert of_spec(validate, {"list": ["root"]}, {"list": ["other", "root"]}) == EXCUSED
    assert of_spec(validate, {"list": ["root"]}, {"list": ["root", "root"]}) == DENIED


def test_deep_wide_and_computed_patterns_have_all_their_failures_listed():
    def deep(leaf):
        for _ in range(20):
            leaf = {"a": [{"name": "n", **leaf}]}
        return leaf

    wanted = {f"k{index:03}": 1 for index in range(100)}
    old, new = deep(wanted | {"k000": 2}), deep(wanted | {"k000": 2, "k099": 2})
    context = [{"name": "wanted", "variable": {"value": deep(wanted)}}]
    for pattern in (deep(wanted), "{{ wanted }}"):
        assert of_spec({"pattern": {"spec": pattern}}, old, old, context=context) == EXCUSED
        assert of_spec({"pattern": {"spec": pattern}}, old, new, context=context) == DENIED


def test_an_explanation_tells_of_the_update_alone():
    class Listener(Runtime):
        def explained(self, scope, seconds):
            self.trace = scope.trace

    engine = Engine(policy(kinds=["Thing"], validate=deny(TOO_MANY)), host=Listener(), explain=True)
    assert engine.outcome(thing(BIG), "UPDATE", old=thing(BIG)).excused
    assert sum("compared" in line for line in engine.host.trace) == 1


def test_a_list_item_is_told_by_its_merge_key():
    document = policy(validate={"pattern": {"spec": {"containers": [{"ports": [{"X(hostPort)": None}]}]}}})

    def serving(**port):
        return pod(containers=[container("a", ports=[{"containerPort": 80, "hostPort": 80, **port}])])

    assert verdict(document, serving(), serving(name="http")) == EXCUSED
    assert verdict(document, serving(), serving(containerPort=81)) == DENIED


def test_a_denial_says_that_the_update_made_it_worse():
    engine = Engine(policy(kinds=["Thing"], validate=deny(TOO_MANY)))
    assert "adds or changes a violation" in engine.outcome(thing({"size": 10}), "UPDATE", old=thing(BIG)).message
    assert "adds or changes" not in engine.outcome(thing(BIG), "UPDATE", old=thing({"size": 1})).message


RESTRICTED = policy(validate={"podSecurity": {"level": "restricted"}})


def test_pod_security_compares_the_offending_values():
    def mounting(**source):
        return deployment(restricted_pod(volumes=[{"name": "data", **source}]))

    assert verdict(RESTRICTED, mounting(nfs={"server": "a"}), mounting(nfs={"server": "a"})) == EXCUSED
    assert verdict(RESTRICTED, mounting(nfs={"server": "a"}), mounting(nfs={"server": "b"})) == DENIED
    assert verdict(RESTRICTED, pod(), pod(image="web:2")) == EXCUSED
    hardened = container("app", securityContext={"runAsNonRoot": True})
    assert verdict(RESTRICTED, pod(), pod(containers=[hardened])) == EXCUSED
    old, new = pod(), pod()
    for resource, profile in ((old, "unconfined"), (new, "other")):
        resource["metadata"]["annotations"] = {"container.apparmor.security.beta.kubernetes.io/a[0].b": profile}
    assert (verdict(RESTRICTED, old, old), verdict(RESTRICTED, old, new)) == (EXCUSED, DENIED)


def exception(selector=None, **spec):
    match = {
        "any": [{"resources": {"kinds": ["Pod"], **({"selector": {"matchLabels": selector}} if selector else {})}}]
    }
    spec |= {"match": match, "exceptions": [{"policyName": "rules", "ruleNames": ["check"]}]}
    return {"apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": {"name": "one"}, "spec": spec}


@pytest.mark.parametrize("part", [{}, {"podSecurity": [{"controlName": "Host Namespaces"}]}])
def test_what_an_exception_covered_was_no_failure(part):
    documents = [RESTRICTED, exception({"exempt": "yes"}, **part)]
    assert verdict(documents, pod(hostPID=True, labels={"exempt": "yes"}), pod(hostPID=True)) == DENIED


def test_a_partial_exception_covers_its_part_of_an_update():
    documents = [RESTRICTED, exception(podSecurity=[{"controlName": "Host Namespaces"}])]
    assert verdict(documents, pod(), pod(hostPID=True)) == EXCUSED
    assert verdict(documents, pod(), pod(containers=[container("app", **PRIVILEGED)])) == DENIED


def debugged(document, *containers, old=()):
    before, after = (pod(ephemeralContainers=list(each)) for each in (old, (*old, *containers)))
    return verdict(document, before, after, subResource="ephemeralcontainers")


def test_an_ephemeral_container_is_new():
    safe = restricted_pod()["spec"]["containers"][0] | {"name": "debug"}
    safe["securityContext"] |= restricted_pod()["spec"]["securityContext"]
    assert debugged(RESTRICTED, safe) == EXCUSED
    assert debugged(RESTRICTED, container("debug")) == DENIED
    assert debugged(label_policy(), container("debug")) == EXCUSED
    loop = {"list": "request.object.spec.ephemeralContainers", "pattern": {"X(securityContext)": None}}
    only_debug = policy(kinds=["Pod/ephemeralcontainers"], validate={"foreach": [loop]})
    assert debugged(only_debug, container("b"), old=[container("a", **PRIVILEGED)]) == EXCUSED
    assert debugged(only_debug, container("b", **PRIVILEGED), old=[container("a", **PRIVILEGED)]) == DENIED


@pytest.mark.parametrize(
    "validate",
    [
        {"deny": {}},
        deny(condition("request.object.metadata.name", "Equals", "web")),
        {"pattern": {"metadata": {"labels": {"debug": "allowed"}}}},
    ],
)
@pytest.mark.parametrize("subresource", ["ephemeralcontainers", "resize", "status"])
def test_a_rule_that_closes_a_subresource_holds(validate, subresource):
    document = policy(kinds=[f"Pod/{subresource}"], validate=validate)
    assert verdict(document, pod(), pod(), subResource=subresource) == DENIED


@pytest.mark.parametrize(("replicas", "expected"), [(9, EXCUSED), (8, DENIED), (50, DENIED), (3, "pass")])
def test_a_scale_is_new(replicas, expected):
    def scale(count):
        return thing({"replicas": count}) | {"apiVersion": "autoscaling/v1", "kind": "Scale"}

    document = policy(
        kinds=["Deployment/scale"], validate=deny(condition("request.object.spec.replicas", "GreaterThan", 5))
    )
    assert verdict(document, scale(9), scale(replicas), plural="deployments", subResource="scale") == expected


def test_a_size_is_new_even_where_the_ratio_stays():
    def sized(request, limit):
        return pod(containers=[container("a", resources={"requests": {"cpu": request}, "limits": {"cpu": limit}})])

    ratio = condition("divide(element.resources.limits.cpu, element.resources.requests.cpu)", "GreaterThan", 2)
    loop = {"list": "request.object.spec.containers", **deny(ratio)}
    document = policy(kinds=["Pod/resize"], validate={"foreach": [loop]})
    assert verdict(document, sized("100m", "400m"), sized("100m", "400m"), subResource="resize") == EXCUSED
    assert verdict(document, sized("100m", "400m"), sized("200m", "800m"), subResource="resize") == DENIED


class ConfigMaps(Runtime):
    """Each ConfigMap must be waited for, and holds the same data."""

    def __init__(self, **data):
        self.data = data

    def peek(self, lookup, scope):
        return None

    def wait(self, lookups, scope):
        return [Reply({"data": self.data})] * len(lookups)


def test_lookups_are_made_for_the_stored_object_too():
    context = [{"name": "tier", "configMap": {"name": "{{ element.tier }}"}}]
    over = condition("element.size", "GreaterThan", "{{ tier.data.most }}")
    validate = {"foreach": [{"list": LIST, "context": context, **deny(over)}]}
    a, b = ({"name": name, "tier": name, "size": 9} for name in "ab")
    assert of_spec(validate, {"list": [a, b]}, {"list": [b]}, ConfigMaps(most="5")) == EXCUSED
    assert of_spec(validate, {"list": [a]}, {"list": [a, b]}, ConfigMaps(most="5")) == DENIED


@pytest.mark.parametrize("namespace", ["request.namespace", "request.object.metadata.namespace"])
def test_a_freeze_that_is_looked_up_is_never_excused(namespace):
    context = [{"name": "state", "configMap": {"name": "state", "namespace": f"{{{{ {namespace} }}}}"}}]
    validate = deny(condition("state.data.mode", "Equals", "frozen"))
    assert of_spec(validate, BIG, BIG, ConfigMaps(mode="frozen"), context=context) == DENIED


class Turns(Runtime):
    """Counts the looks at the clock, which come at a steady rate of work, and lets time run out at one of them."""

    def __init__(self, last=None):
        self.count, self.last = 0, last

    def share(self, scope, now):
        self.count += 1
        if self.count == self.last:
            raise scope.out_of_time()


ITEMS_ARE_ONE = [
    {"pattern": {"spec": {"list": [{"v": 1}]}}},
    {"foreach": [{"list": LIST, "pattern": {"v": 1}}]},
    deny(condition(f"{LIST}[].v", "AnyNotIn", [1])),
]


def items(count):
    return {"list": [{"name": f"n{index}", "v": index + 2} for index in range(count)]}


@pytest.mark.parametrize("validate", ITEMS_ARE_ONE)
def test_the_work_is_linear_and_keeps_to_the_deadline(validate):
    small, large = Turns(), Turns()
    assert of_spec(validate, items(500), items(500), small) == EXCUSED
    assert of_spec(validate, items(2000), items(2000), large) == EXCUSED
    assert 3 * small.count < large.count < 5 * small.count
    out_of_time = Turns(last=small.count - 1)
    assert of_spec(validate, items(500), items(500), out_of_time, spec={"failurePolicy": "Ignore"}) == DENIED


@pytest.mark.parametrize(
    ("inherited", "own"),
    [
        ({"runAsUser": 0}, {"runAsUser": 1000}),
        ({"runAsNonRoot": False}, {"runAsNonRoot": True}),
        ({"seccompProfile": {"type": "Unconfined"}}, {"seccompProfile": {"type": "RuntimeDefault"}}),
        ({"seLinuxOptions": {"type": "spc_t"}}, {"seLinuxOptions": {"type": "container_t"}}),
    ],
)
def test_a_container_that_newly_inherits_a_violation_is_new(inherited, own):
    def running(*contexts):
        resource = restricted_pod()
        spec, first = resource["spec"], resource["spec"]["containers"][0]
        spec["securityContext"] |= inherited
        spec["containers"] = [
            container(f"c{index}", securityContext=first["securityContext"] | context)
            for index, context in enumerate(contexts)
        ]
        return deployment(resource)

    assert verdict(RESTRICTED, running({}), running({})) == EXCUSED
    assert verdict(RESTRICTED, running({}), running({}, own)) == EXCUSED
    assert verdict(RESTRICTED, running({}), running(own)) == EXCUSED
    assert verdict(RESTRICTED, running({}), running({}, {})) == DENIED
    assert verdict(RESTRICTED, running(own), running({})) == DENIED


def test_a_placeholder_in_a_filter_does_not_hide_what_was_counted():
    test = condition(f"length({LIST}[?path && name != '{{{{ request.namespace }}}}'])", "GreaterThan", 0)

    def updated(*items):
        return of_spec(deny(test), {"list": [container("a", path="/var/log")]}, {"list": list(items)})

    assert updated(container("default", path="/"), container("a", path="/var/log", image="web:2")) == EXCUSED
    assert updated(container("a", path="/")) == DENIED
    assert updated(container("b", path="/var/log")) == DENIED
