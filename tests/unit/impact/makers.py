from tests.support.offline import needs_team, pod, policy, rule

TEAM = policy("team", needs_team())
PODS_ONLY = {"pod-policies.kyverno.io/autogen-controllers": "none"}


def denies_if(key, value, kind="Pod", name="denies", **more):
    conditions = {"all": [{"key": key, "operator": "Equals", "value": value}]}
    return policy(name, rule("deny", kind, validate={"deny": {"conditions": conditions}}, **more))


def cel(expression, name="cel", group="", resource="pods", operations=("CREATE", "UPDATE"), **more):
    rules = [{"apiGroups": [group], "apiVersions": ["v1"], "operations": list(operations), "resources": [resource]}]
    spec = {"matchConstraints": {"resourceRules": rules}, "validations": [{"expression": expression}], **more}
    return {
        "apiVersion": "policies.kyverno.io/v1",
        "kind": "ValidatingPolicy",
        "metadata": {"name": name},
        "spec": spec,
    }


def thing(kind, name, namespace="shop", api_version="v1", **body):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **body.pop("metadata", {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def template(**labels):
    return {"metadata": {"labels": {"app": "x", **labels}}, "spec": pod("x")["spec"]}


def deployment(name, namespace="shop", **labels):
    return thing("Deployment", name, namespace, "apps/v1", spec={"template": template(**labels)})


def cron_job(name, **labels):
    return thing("CronJob", name, "shop", "batch/v1", spec={"jobTemplate": {"spec": {"template": template(**labels)}}})


def with_metadata(value, **fields):
    return {**value, "metadata": {**value["metadata"], **fields}}


def owned(value, kind, name):
    return with_metadata(value, ownerReferences=[{"kind": kind, "name": name, "controller": True}])


def pod_of(deployment_name, revision="5d8f", suffix="abcde", namespace="shop", **labels):
    replica_set = f"{deployment_name}-{revision}"
    made = pod(f"{replica_set}-{suffix}", namespace, **{"pod-template-hash": revision}, **labels)
    return owned(made, "ReplicaSet", replica_set)
