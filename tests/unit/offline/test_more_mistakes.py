"""Thirty mistakes that were written down without a look at the warnings. What each should get is model-labelled."""

import pytest

from proxy.policy.lint import kinds
from proxy.policy.lint.mistakes import find_mistakes
from proxy.schemas.catalog import KindCatalog
from tests.support.cel import validating
from tests.support.offline import command, exception, needs_team, policy, rule, write
from tests.tools.programs import ROOT
from tests.unit.offline.test_check_warnings import cel_for, deny, merge, pattern, rows, warnings

FOLDER = ROOT / "tests/conformance/more-mistakes"
WORDS = {
    "add-anchor-in-validate": "only a mutation can use it",
    "all-of-two-kinds": "did you mean `any`?",
    "cel-braces-in-message": "use messageExpression",
    "cel-exec-on-create": "is sent only as CONNECT",
    "cel-label-against-boolean": "never equals a CEL bool",
    "cel-mutation-at-wrong-depth": "Deployment.spec.template.spec.automountServiceAccountToken",
    "cel-wildcard-in-text": "is no wildcard in CEL",
    "dotted-label-unquoted": "in double quotes",
    "enum-in-wrong-case": 'did you mean "LoadBalancer"?',
    "equals-with-list": "never equals a list",
    "exception-for-unknown-rule": 'has no rule "rules"; did you mean "rule"?',
    "exclude-swallows-match": "excludes all that the rule matches",
    "foreach-pattern-from-root": 'containers[] has no field "spec"',
    "generate-data-without-spec": "NetworkPolicy.spec.podSelector",
    "image-reference-with-scheme": 'begins with "https://"',
    "list-without-projection": "its items have one",
    "list-written-as-map": "its items have one",
    "lower-case-operation": 'did you mean "DELETE"?',
    "merge-without-name": 'is merged by "name"',
    "namespace-of-a-namespace": 'the kind is cluster-scoped; did you mean "name"?',
    "namespaces-on-cluster-kind": "ClusterRole is cluster-scoped",
    "namespaces-with-commas": 'no namespace can be called "prod,staging"',
    "negations-joined-by-or": "join them with &",
    "only-conditional-anchors": "it demands nothing",
    "pod-pattern-on-deployment": "Deployment.spec.template.spec.containers",
    "regex-in-pattern": "not read as a regular expression",
    "user-info-misspelt": 'did you mean "username"?',
    "wildcard-in-patch-path": 'has no field "*"',
}


def test_each_is_named_for_what_is_wrong_with_it():
    said = dict.fromkeys((file.stem for file in FOLDER.glob("*.yaml")), "")
    for row in rows(FOLDER):
        name = row["where"].rpartition("/")[2].partition(".")[0]
        said[name] += row["message"] + "".join(each["message"] for each in row["warnings"])
    assert [name for name, words in WORDS.items() if words not in said[name]] == []
    assert {name: said[name] for name in said.keys() - WORDS} == {"label-as-boolean": "", "object-on-delete": ""}


def selecting(match, **more):
    return policy("p", {**needs_team(), "match": match, **more})


def of(*names, **more):
    return {"resources": {"kinds": list(names), **more}}


@pytest.mark.parametrize(
    "document",
    [
        *(
            pattern({"metadata": {"name": text}})
            for text in ("!a & !b", "!a | b", "!a* | !*b", "!a* | !ab*", "!a | !a", "registry.*", "^*", "*$")
        ),
        pattern({"spec": {"(hostNetwork)": True, "dnsPolicy": "ClusterFirstWithHostNet"}}),
        pattern({"spec": {"=(hostNetwork)": False}}),
        pattern({"spec": {"^(containers)": [{"(name)": "a"}]}}),
        deny("{{ request.object.spec.containers[].name }}", value=["a"]),
        deny("{{ request.object.spec.tolerations || '' }}", value=[]),
        deny("{{ regex_match('^a.*$', request.name) }}", value=True),
        selecting({"any": [of("Namespace", "ClusterRole", namespaces=["prod-*"])]}),
        selecting({"any": [of("ClusterRole", namespaces=["*"])]}),
        selecting({"any": [of("ClusterRole", "Widget", namespaces=["prod"])]}),
        selecting({"all": [of("Pod", "Service"), of("v1/Pod"), of("*")]}),
        selecting({"any": [of("Pod", "Service")]}, exclude={"any": [of("Pod")]}),
        selecting({"any": [of("Pod")]}, exclude={"any": [of("Pod", names=["a"])]}),
        selecting({"any": [of("Pod")]}, exclude={"any": [{**of("Pod"), "clusterRoles": ["a"]}]}),
        selecting({"any": [of("Pod")]}, exclude={"all": [of("Pod"), {"resources": {"names": ["a"]}}]}),
        merge({"spec": {"containers": [{"(image)": "*:latest", "imagePullPolicy": "Always"}]}}),
        merge({"spec": {"tolerations": [{"key": "a"}]}}),
        validating("object.spec.containers.all(c, c.args.all(a, !a.contains('*')))"),
        cel_for([""], ["v1"], ["pods/exec"], operations=["*"]),
        exception("kept-elsewhere", "a", "b"),
    ],
    ids=lambda _: "",
)
def test_what_can_be_right_gets_no_warning(document):
    assert warnings(document) == ""


def test_a_tenant_cannot_buy_a_search_of_every_kind_with_each_word(monkeypatch):
    compared = []
    monkeypatch.setattr(kinds, "_is_slip_for", lambda name, _: compared.append(name))
    document = policy("p", rule("r", validate={"deny": {}}))
    document["spec"]["rules"][0]["match"] = {"any": [of(*(f"Thing{number}" for number in range(1000)))]}
    find_mistakes(document, KindCatalog())
    assert len(set(compared)) == 100


def test_a_tenants_rule_that_writes_can_pass_under_strict():
    made = {"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "namespace": "shop", "data": {"data": {"a": "b"}}}
    document = policy("p", rule("r", "Service", generate=made)) | {"kind": "Policy"}
    document["metadata"]["namespace"] = "shop"
    check = "check", "--strict", write("p.yaml", document)
    assert command(*check).status == command(*check, "--tenant-writes", "Secret").status == 1
    assert command(*check, "--tenant-writes", "ConfigMap").status == 0
