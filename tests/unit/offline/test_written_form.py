"""Rules see an object's wire form, and `apply` prints it as it was written but for what they changed."""

from tests.support.offline import command, pod, policy, rule, write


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
