"""Rules see an object's wire form, and `apply` prints it as it was written but for what they changed."""

import pytest

from tests.support.offline import command, counts, needs_team, pod, policy, rule, write


def mutated(resource, patch, kind="Pod"):
    mutation = rule("r", kind, mutate={"patchStrategicMerge": patch})
    [document] = command(
        "apply", write("p.yaml", policy("p", mutation)), "-r", write("r.yaml", resource), "-i"
    ).documents
    return document


def test_only_what_a_rule_changed_differs_from_the_manifest():
    resource = pod("a", "shop")
    sized = {"name": "sized", "tty": False, "resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}}}
    resource["spec"] = {"hostPID": False, "containers": [sized, {"name": "bare"}]}
    seen = "{{ request.object.spec.containers[0].resources.limits.cpu }}"
    added = [{"name": "sized", "resources": {"requests": {"cpu": seen}}}, {"name": "new"}]
    result = mutated(resource, {"spec": {"containers": added}})
    sized["resources"]["requests"] = {"cpu": "500m"}
    resource["spec"]["containers"].insert(1, {"name": "new"})
    assert result == resource


def test_a_secret_keeps_its_string_data_unless_a_rule_overwrites_it():
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a", "namespace": "shop"}}
    secret["stringData"] = {"user": "a", "mode": "old"}
    assert mutated(secret, {"type": "Opaque"}, "Secret") == secret | {"type": "Opaque"}
    changed = mutated(secret, {"data": {"mode": "bmV3"}}, "Secret")
    assert changed == secret | {"stringData": {"user": "a"}, "data": {"mode": "bmV3"}}
    assert mutated(secret, {"stringData": {"mode": "new", "more": "b"}}, "Secret")["stringData"] == {
        "user": "a",
        "mode": "new",
        "more": "b",
    }


def verdict(name, resource, *rules):
    files = write("p.yaml", policy("p", *rules)), "-r", write("r.yaml", resource)
    return command(name, *files)


def demands(kind, expression):
    return rule("demands", kind, validate={"cel": {"expressions": [{"expression": expression}]}})


def test_validation_sees_defaults_and_the_manifest_gains_none():
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a", "namespace": "shop"}}
    service["spec"] = {"ports": [{"port": 80}]}
    plain = demands("Service", "object.spec.type == 'ClusterIP' && object.spec.ports[0].protocol == 'TCP'")
    assert verdict("apply", service, plain).last_line == counts(passed=1)
    assert command("apply", "p.yaml", "-r", "r.yaml", "-i").documents == [service]


def test_validation_sees_what_a_mutation_wrote_in_wire_form():
    limits = {"spec": {"containers": [{"name": "app", "resources": {"limits": {"cpu": 2}}}]}}
    sets = rule("sets", mutate={"patchStrategicMerge": limits})
    check = demands("Pod", "quantity(object.spec.containers[0].resources.limits.cpu).isLessThan(quantity('3'))")
    assert verdict("apply", pod("a"), sets, check).last_line == counts(passed=2)


def test_impact_sees_a_manifest_as_apply_does():
    resource = pod("a")
    resource["spec"]["containers"][0]["resources"] = {"limits": {"cpu": 2}}
    check = demands("Pod", "object.spec.containers[0].resources.limits.cpu == '2' && object.spec.dnsPolicy != 'None'")
    assert verdict("impact", resource, check).status == 0


def test_a_namespace_has_the_label_of_its_name():
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}
    check = demands("Namespace", "object.metadata.labels['kubernetes.io/metadata.name'] == 'shop'")
    assert verdict("apply", namespace, check).last_line == counts(passed=1)
    selected = needs_team()
    selected["match"]["any"][0]["resources"]["namespaceSelector"] = {
        "matchLabels": {"kubernetes.io/metadata.name": "shop"}
    }
    files = write("p.yaml", policy("p", selected)), "-r", write("pod.yaml", pod("a", "shop"))
    assert command("apply", *files, "--context-file", "r.yaml").last_line == counts(fail=1)


def test_a_namespace_among_the_manifests_has_its_labels_for_the_objects_after_it():
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "labels": {"tier": "prod"}}}
    selected = needs_team()
    selected["match"]["any"][0]["resources"]["namespaceSelector"] = {"matchLabels": {"tier": "prod"}}
    files = write("p.yaml", policy("p", selected)), "-r", write("r.yaml", namespace, pod("a", "shop"), pod("b", "lab"))
    assert command("apply", *files).last_line == counts(fail=1)


@pytest.mark.parametrize("named", [{}, {"namespace": "default"}])
def test_a_cluster_scoped_object_is_in_no_namespace(named):
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "a", **named}}
    check = demands("ClusterRole", "!has(object.metadata.namespace) && request.namespace == ''")
    assert verdict("apply", role, check).last_line == counts(passed=1)
    assert verdict("impact", role, check).status == 0

    in_default = needs_team(kind="ClusterRole")
    in_default["match"]["any"][0]["resources"]["namespaces"] = ["default"]
    assert verdict("apply", role, in_default).last_line == counts()

    copies = {"metadata": {"labels": {"from": "{{ request.object.metadata.namespace || 'nowhere' }}"}}}
    assert mutated(role, copies, "ClusterRole")["metadata"] == {"name": "a", "labels": {"from": "nowhere"}}
