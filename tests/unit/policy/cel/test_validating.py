import subprocess
import sys

import pytest

from proxy.model.lookup import Reply
from proxy.model.result import Status
from proxy.model.scope import Runtime
from proxy.offline.file_lookups import FileLookups, bare_namespace
from proxy.offline.static_discovery import StaticDiscovery
from tests.support.cel import exception, named, rule_for, saying, validating
from tests.support.engine import Engine, problems_of
from tests.support.offline import write
from tests.support.reviews import config_map, deployment, label_policy, pod, policy

PASS, FAIL, SKIP, ERROR = Status.PASS, Status.FAIL, Status.SKIP, Status.ERROR
NO_HOST_NETWORK = "!object.spec.?hostNetwork.orValue(false)"
LARGE = " && ".join([NO_HOST_NETWORK] * 50)


def holding(*objects):
    host = FileLookups(StaticDiscovery(set()))
    for each in objects:
        host.add(each)
    return host


def cron_job(of_pod):
    spec = {"jobTemplate": {"spec": deployment(of_pod)["spec"]}}
    return {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": of_pod["metadata"], "spec": spec}


def test_the_first_false_validation_decides():
    engine = Engine(validating("true", {"expression": NO_HOST_NETWORK, "message": "no host network"}, "1 / 0 == 1"))
    assert "rules: no host network" in engine.decide(pod(hostNetwork=True)).message
    assert engine.outcome(pod()).message == "expression '1 / 0 == 1' resulted in error: division by zero"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"messageExpression": "'pod ' + object.metadata.name", "message": "fixed"}, "pod web"),
        ({"messageExpression": "object.nope", "message": "fixed"}, "fixed"),
        ({"messageExpression": "' '", "message": "fixed"}, "fixed"),
        ({}, "failed expression: false"),
    ],
)
def test_messages(fields, message):
    assert Engine(validating({"expression": "false", **fields})).outcome(pod()).message == message


@pytest.mark.parametrize(
    ("actions", "allowed", "warnings"), [([], False, 0), (["Audit"], True, 0), (["Warn"], True, 1)]
)
def test_actions(actions, allowed, warnings):
    decision = Engine(validating("false", validationActions=actions)).decide(pod())
    assert (decision.allowed, len(decision.warnings)) == (allowed, warnings)


def test_an_error_follows_the_failure_policy():
    assert not Engine(validating("object.nope")).decide(pod()).allowed
    assert Engine(validating("object.nope", failurePolicy="Ignore")).decide(pod()).allowed


def test_variables_are_lazy_and_computed_once():
    variables = named(broken="1 / 0", draw="random()", v0="object.nope")
    variables += [{"name": f"v{n}", "expression": f"variables.v{n - 1} || variables.v{n - 1}"} for n in range(1, 60)]
    engine = Engine(
        validating("variables.draw == variables.?draw.value() && (variables.v59 || true)", variables=variables)
    )
    assert engine.status(pod()) is PASS


def test_a_false_condition_wins_over_one_that_fails():
    assert Engine(validating("false", matchConditions=named(a="object.nope", b="false"))).status(pod()) is SKIP
    assert Engine(validating("false", matchConditions=named(a="object.nope", b="true"))).status(pod()) is ERROR


def test_audit_annotations():
    notes = [{"key": "name", "valueExpression": "object.metadata.name"}, {"key": "none", "valueExpression": "null"}]
    for verdict in ("true", "false"):
        assert Engine(validating(verdict, auditAnnotations=notes)).decide(pod()).audit_annotations == {
            "rules.name": "web"
        }
    broken = [{"key": "a", "valueExpression": "object.nope"}]
    assert not Engine(validating("false", auditAnnotations=broken, failurePolicy="Ignore")).decide(pod()).allowed


def test_what_a_request_offers():
    text = "'%s %s %s '.format([object == null, oldObject.kind, request.userInfo.username]) + namespaceObject.kind"
    engine = Engine(saying(text, match={"resourceRules": [rule_for("pods", operations=["*"])]}), host=holding())
    assert engine.outcome(pod(), "DELETE").message == "true Pod dev Namespace"


TEAM = {"matchLabels": {"team": "a"}}
NODE = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}}


@pytest.mark.parametrize(
    ("match", "resource", "request_fields", "matches"),
    [
        ({}, config_map(), {}, False),
        ({}, pod(), {"operation": "DELETE"}, False),
        ({}, pod(), {"subResource": "status"}, False),
        ({"resourceRules": [rule_for("pods/*")]}, pod(), {"subResource": "status"}, True),
        ({"resourceRules": [rule_for("*")]}, config_map(), {}, True),
        ({"resourceRules": [rule_for("*")]}, NODE, {}, False),
        ({"resourceRules": [rule_for("nodes")], "namespaceSelector": TEAM}, NODE, {}, True),
        ({"resourceRules": [rule_for("*", scope="Cluster")]}, pod(), {}, False),
        ({"resourceRules": [rule_for("pods", resourceNames=["web"])]}, pod("other"), {}, False),
        ({"excludeResourceRules": [rule_for("pods", resourceNames=["web"])]}, pod(), {}, False),
        ({"excludeResourceRules": [rule_for("pods", resourceNames=["web"])]}, pod("other"), {}, True),
        ({"objectSelector": TEAM}, pod(), {}, False),
        ({"objectSelector": TEAM}, pod(), {"operation": "UPDATE", "old": pod(labels={"team": "a"})}, True),
        ({"namespaceSelector": TEAM}, pod(), {}, False),
        ({"namespaceSelector": TEAM}, pod(namespace="a"), {}, True),
        ({"resourceRules": [rule_for("namespaces")], "namespaceSelector": TEAM}, bare_namespace("b"), {}, False),
        ({"matchPolicy": "Exact"}, pod(), {"requestResource": {"version": "v2", "resource": "pods"}}, False),
    ],
)
def test_match_constraints(match, resource, request_fields, matches):
    engine = Engine(validating("false", match=match), host=holding(bare_namespace("a", {"team": "a"})))
    assert engine.status(resource, **request_fields) is (FAIL if matches else None)


def test_a_namespaced_policy_judges_only_what_is_inside():
    engine = Engine(validating("false", namespace="a", match={"resourceRules": [rule_for("*")]}))
    assert [engine.status(each) for each in (pod(namespace="a"), pod(), bare_namespace("a"))] == [FAIL, None, None]


def test_autogen():
    condition = named(it="object.metadata.namespace == 'default' && object.metadata.labels.app == 'web'")
    engine = Engine(validating(NO_HOST_NETWORK, matchConditions=condition))
    for controller in (deployment, cron_job):
        assert [engine.status(controller(each)) for each in (pod(), pod(hostNetwork=True))] == [PASS, FAIL]
    replica_set = {**deployment(pod(hostNetwork=True)), "kind": "ReplicaSet"}
    assert engine.status(replica_set) is None
    listed = Engine(
        validating(NO_HOST_NETWORK, autogen={"podControllers": {"controllers": ["replicasets", "CronJob"]}})
    )
    assert [listed.status(each) for each in (replica_set, deployment(pod()), cron_job(pod()))] == [FAIL, None, PASS]


@pytest.mark.parametrize(
    "options",
    [
        {"autogen": {"podControllers": {"controllers": []}}},
        {"match": {"objectSelector": {"matchExpressions": [{"key": "a", "operator": "DoesNotExist"}]}}},
        {"match": {"resourceRules": [rule_for("pods", "services")]}},
    ],
)
def test_no_autogen(options):
    assert Engine(validating("false", **options)).status(deployment(pod())) is None


@pytest.mark.parametrize(
    ("excuse", "status"),
    [
        (exception(), SKIP),
        (exception(reportResult="pass"), PASS),
        (exception("false"), FAIL),
        (exception("object.nope"), FAIL),
        (exception(kind="MutatingPolicy"), FAIL),
        (exception(annotations={"admission-proxy/expires": "2020-01-01T00:00:00Z"}), FAIL),
        (exception(images=["other"]), FAIL),
        (exception(images=["registry.example/web:1.0"]), PASS),
    ],
)
def test_exceptions(excuse, status):
    allowed = validating("object.spec.containers.all(c, c.image in exceptions.allowedImages)")
    assert Engine(allowed, excuse).status(pod()) is status


def test_an_exception_does_not_reach_another_tenants_policy_of_the_same_name():
    excuse = exception(kind="NamespacedValidatingPolicy", namespace="a")
    engine = Engine(validating("false", namespace="a"), validating("false", namespace="b"), excuse)
    assert [engine.status(pod(namespace=each)) for each in "ab"] == [SKIP, FAIL]


@pytest.mark.parametrize(
    ("document", "problem"),
    [
        (validating("1 +"), "spec.validations[0].expression: column 4: expected a value"),
        (validating("'a'"), "must give bool, not string"),
        (validating("variables.nme", variables=named(name="true")), 'did you mean "variables.name"?'),
        (validating("true", variables=named(a="variables.b", b="1")), "spec.variables[0].expression: column 1"),
        (validating("proto.getExt('a').x"), "'proto.getExt' is not supported"),
        (validating("Object{} == {}"), "unknown type 'Object'"),
        (validating("true", validation=[]), 'unknown field "validation"'),
        (validating("true", validationActions=["Enforce"]), '"Enforce" is not one of Deny, Warn, Audit'),
        (validating("true", evaluation={"mode": "Envoy"}), "the mode Envoy is not supported"),
        (validating("true", evaluation={"mode": "Json"}), '"Json" is not one of'),
        (validating("true", match={"resourceRules": [rule_for("pods", operations=["MAKE"])]}), '"MAKE"'),
        (validating("true", annotations={"admission-proxy/reveal": "nope"}), "names no"),
        (validating(*[LARGE] * 70), "more than 20000 operations"),
    ],
)
def test_a_broken_policy_is_named_and_still_refuses(document, problem):
    (found,) = problems_of(document)
    assert problem in found
    assert not Engine(document, broken=True).decide(pod()).allowed


def test_a_large_policy():
    engine = Engine(validating(LARGE, LARGE, "object.metadata.name == 'web'"))
    assert [engine.status(each) for each in (pod(), pod("other"), pod())] == [PASS, FAIL, PASS]


def test_a_sidecars_policy_reads_only_its_namespace():
    document = validating("resource.Get('v1', 'configmaps', object.spec.value, 'settings') != null || true")
    engine = Engine(document, host=holding(config_map(), config_map(namespace="other")), sidecar_namespace="default")
    assert engine.status(pod(value="default")) is PASS
    assert "was refused" in engine.outcome(pod(value="other")).message


def test_the_timeout_annotation():
    slow = "lists.range(9999).all(a, lists.range(99).all(b, object.spec.containers.all(c, true)))"
    assert Engine(validating(slow, annotations={"admission-proxy/timeout": "5ms"})).outcome(pod()).timed_out


def classic(*expressions, message="", rule=None, **cel):
    entries = [{"expression": each} if isinstance(each, str) else each for each in expressions]
    return policy(validate={"message": message, "cel": {"expressions": entries, **cel}}, **(rule or {}))


def test_a_classic_rule():
    engine = Engine(
        classic(NO_HOST_NETWORK, message="no", rule={"celPreconditions": named(a="object.kind != 'CronJob'")})
    )
    assert engine.outcome(deployment(pod(hostNetwork=True)))[:2] == (FAIL, "no")
    assert engine.status(cron_job(pod(hostNetwork=True))) is SKIP
    assert Engine(classic("object.nope")).status(pod()) is FAIL
    assert Engine(classic("object.nope", rule={"spec": {"failurePolicy": "Ignore"}})).status(pod()) is ERROR


def test_a_classic_rule_judges_an_update_whatever_the_old_object_was():
    assert Engine(classic(NO_HOST_NETWORK)).status(pod(hostNetwork=True), "UPDATE", old=pod(hostNetwork=True)) is FAIL


def test_one_rules_memory_is_not_charged_to_the_next():
    greedy = validating("lists.range(99999999) != []", name="a", failurePolicy="Ignore")
    modest = validating("true", name="b", matchConditions=named(it="lists.range(9) != []"))
    assert [result.outcome.status for result in Engine(greedy, modest).results(pod())] == [ERROR, PASS]


@pytest.mark.parametrize(
    ("reference", "status"),
    [
        ({"name": "yes"}, PASS),
        ({"name": "no"}, FAIL),
        ({"name": "no", "namespace": "other"}, PASS),
        ({"selector": {}}, FAIL),
        ({"name": "absent"}, ERROR),
        ({"selector": TEAM, "parameterNotFoundAction": "Allow"}, PASS),
    ],
)
def test_parameters(reference, status):
    host = holding(*(config_map(n, {"a": n}) for n in ("yes", "no")), config_map("no", {"a": "yes"}, namespace="other"))
    check = {"expression": "variables.a == 'yes'", "messageExpression": "'it says ' + params.data.a"}
    kind = {"apiVersion": "v1", "kind": "ConfigMap"}
    document = classic(check, variables=named(a="params.data.a"), paramKind=kind, paramRef=reference)
    outcome = Engine(document, host=host).outcome(pod())
    assert outcome.status is status
    assert status is not FAIL or outcome.message == "it says [redacted]"


@pytest.mark.parametrize(("document", "loaded"), [(label_policy(), False), (validating("true"), True)])
def test_cel_is_imported_only_for_a_cel_policy(tmp_path, document, loaded):
    program = (
        "import sys, proxy.cli.commands.serve, proxy.app.assembly; from proxy.cli.main import main; main(sys.argv[1:]);"
        "print(any('cel' in name.split('.') for name in sys.modules))"
    )
    files = write(tmp_path / "policy.yaml", document), write(tmp_path / "pod.yaml", pod())
    done = subprocess.run(
        [sys.executable, "-c", program, "apply", files[0], "-r", files[1]], capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-1] == str(loaded), done.stderr


def test_a_policy_with_no_validations_passes():
    assert Engine(validating()).status(pod()) is PASS
    assert "at least one validation" in problems_of(classic())[0]


@pytest.mark.parametrize("verdict", ["true", "false"])
def test_an_audit_annotation_that_fails_is_left_out(verdict):
    notes = [{"key": "bad", "valueExpression": "object.nope"}, {"key": "good", "valueExpression": "'x'"}]
    decision = Engine(validating(verdict, auditAnnotations=notes)).decide(pod())
    assert decision.allowed is (verdict == "true")
    assert {key: text for key, text in decision.audit_annotations.items() if "rules." in key} == {"rules.good": "x"}


@pytest.mark.parametrize(
    ("condition", "failure_policy", "status"),
    [
        ("object.nope", "Ignore", SKIP),
        ("object.nope", "Fail", ERROR),
        ("has(resource.Get('v1', 'configmaps', 'a', 'b').data)", "Ignore", ERROR),
    ],
)
def test_an_error_in_a_condition(condition, failure_policy, status):
    document = validating("false", matchConditions=named(it=condition), failurePolicy=failure_policy)
    assert Engine(document).status(pod()) is status


def test_a_namespace_selector_leaves_autogen_on():
    selector = {"matchExpressions": [{"key": "exempt", "operator": "DoesNotExist"}]}
    engine = Engine(validating("false", match={"namespaceSelector": selector}), host=holding(bare_namespace("default")))
    assert (engine.status(pod()), engine.status(deployment(pod()))) == (FAIL, FAIL)


def test_the_numbers_of_a_services_reply_are_doubles():
    class Answering(Runtime):
        def peek(self, lookup, scope):
            return Reply({"quota": [3]})

    document = validating("[1, 2].all(i, http.Get('https://quota.example').quota[0] / 2.0 == 1.5)")
    assert Engine(document, host=Answering()).status(pod()) is PASS


@pytest.mark.parametrize(("first", "step"), [("size(object)", "{} + 1"), ("[1]", "[{}]")])
def test_an_endless_chain_of_variables_is_a_clear_error(first, step):
    chain = {f"v{number}": step.format(f"variables.v{number - 1}") for number in range(1, 3000)}
    document = validating("variables.v2999 == variables.v2999", variables=named(v0=first, **chain))
    assert "nested too deeply" in Engine(document).outcome(pod()).message


def test_a_policy_for_envoy_is_reported_and_admits_everything():
    document = validating("envoy.Denied(403).Response()", evaluation={"mode": "Envoy"})
    del document["spec"]["matchConstraints"]
    assert problems_of(document) == ["spec.evaluation.mode: the mode Envoy is not supported"]
    assert Engine(document, broken=True).decide(pod()).allowed


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"evaluation": {"mode": "JSON"}, "matchConstraints": {"rules": []}}, 'unknown field "rules"'),
        ({"evaluation": {"mode": "JSON"}, "autogen": {"podControllers": {"all": True}}}, 'unknown field "all"'),
        ({"webhookConfiguration": {"timeoutSeconds": -1}}, "cannot be negative"),
    ],
)
def test_no_setting_is_silently_ignored(fields, complaint):
    assert complaint in problems_of(validating("true", **fields))[0]


def test_a_sidecar_reads_only_its_own_namespace():
    def reading(namespace):
        return validating(f"has(resource.Get('v1', 'configmaps', {namespace}, 'a').data) || true")

    assert "only read its own namespace" in problems_of(reading("'other'"), sidecar_namespace="team")[0]
    engine = Engine(reading("object.spec.place"), sidecar_namespace="team")
    assert engine.status(pod(namespace="team", place="team")) is PASS
    assert "was refused" in engine.outcome(pod(namespace="team", place="other")).message


@pytest.mark.parametrize(
    ("definition", "expression", "status"),
    [
        ("object.spec.containers + object.spec.?initContainers.orValue([])", "size(variables.v) == 1", PASS),
        ("object.spec.?hostPID", "!variables.v.orValue(false) && !variables.v.hasValue()", PASS),
        ("object.spec.?containers", "variables.v[?0].?name.hasValue() && size(variables.v.value()) == 1", PASS),
        ("has(object.spec.hostPID)", "variables.v || variables.v", FAIL),
        ("object.spec.nothing", "variables.v == 1 || true", PASS),
        ("object.spec.nothing", "true ? true : variables.v", PASS),
        ("object.spec.nothing", "variables.v == 1", ERROR),
    ],
)
def test_a_variable_that_picks_from_the_object_means_the_same_inside_and_outside_a_loop(definition, expression, status):
    variables = [{"name": "v", "expression": definition}]
    for text in (expression, f"[1].all(each, {expression})"):
        assert Engine(validating(text, variables=variables)).outcome(pod()).status is status
