"""The policies of the soak. Those that are edited show their revision in what they answer."""

from tests.support import cel, reviews
from tests.support.lookup_rig import deny_when
from tests.support.reconciling import generating
from tests.support.registry import cosign_key, image_policy, verifying, with_key
from tests.support.reports import scanned

SHORTEST_DEADLINE = 2
SETTINGS = {"name": "settings", "configMap": {"name": "soak", "namespace": "default"}}


def _only(probe):
    """For the Pods that carry this label."""
    return {"match": {"any": [{"resources": {"kinds": ["Pod"], "selector": {"matchLabels": {"probe": probe}}}}]}}


def classic(probe, revision):
    validate = {"message": f"{probe} revision {revision}.", "pattern": {"metadata": {"name": f"r{revision}-*"}}}
    return reviews.policy(probe, validate=validate, **_only(probe))


def in_cel(revision):
    test = f"object.metadata.labels[?'probe'].orValue('') != 'cel' || object.metadata.name.matches('^r{revision}-')"
    return cel.validating({"expression": test, "message": f"cel revision {revision}."}, name="cel")


def settings(revision):
    return reviews.config_map("soak", {"revision": str(revision), "banned": "banned"})


def revised(revision):
    """All that is stored anew for a revision."""
    return [settings(revision), classic("stored", revision), in_cel(revision), wants_team(revision), echo(revision)]


def passing(number):
    """It comes and goes, with a new name and for changing kinds, so the webhooks are rewritten."""
    return reviews.label_policy(name=f"passing-{number}", kinds=[("v1/Service", "Ingress", "Role")[number % 3]])


def steady(service_url):
    stamp = {"stamp": "{{ request.object.metadata.name }}", "settings": "r{{ settings.data.revision }}"}
    services = {"urlPath": "/api/v1/namespaces/{{ request.namespace }}/services", "jmesPath": "length(items)"}
    call = {"service": {"url": service_url + "/{{ request.object.metadata.name }}"}}
    return [
        reviews.policy("stamp", context=[SETTINGS], mutate={"patchStrategicMerge": {"metadata": {"labels": stamp}}}),
        cel.mutating("Object{metadata: Object.metadata{labels: {'cel-stamp': object.metadata.name}}}", name="stamp"),
        reviews.policy(
            "banned",
            context=[SETTINGS],
            validate=deny_when("{{ request.object.metadata.labels.probe }}", "Equals", "{{ settings.data.banned }}"),
        ),
        reviews.policy(
            "few-services",
            context=[{"name": "count", "apiCall": services}],
            validate=deny_when("{{ count }}", "GreaterThan", 0),
        ),
        reviews.policy(
            "service",
            annotations={"admission-proxy/timeout": f"{SHORTEST_DEADLINE}s"},
            context=[{"name": "reply", "apiCall": call}],
            validate=deny_when("{{ reply.allowed }}", "Equals", False, "the service said no"),
            **_only("service"),
        ),
    ]


def on_images(images):
    key = with_key(images.key)
    auditing = {"name": "audited-images", "action": "Audit", "spec": {"background": True}}
    return [
        verifying(f"{images.host}/classic/*", key, policy={"name": "signed-images"}),
        image_policy(f"{images.host}/cel/*", {"ci": cosign_key(images.key)}),
        verifying(f"{images.host}/audited/*", key, policy=auditing, mutateDigest=False),
    ]


def wants_team(revision):
    match = {"any": [{"resources": {"kinds": ["ConfigMap"], "names": ["item-*"]}}]}
    validate = {"message": f"team revision {revision}.", "pattern": {"metadata": {"labels": {"team": "?*"}}}}
    return scanned(reviews.policy("team", action="Audit", match=match, validate=validate))


def echo(revision):
    data = {"data": {"value": "{{ request.object.data.value }}", "revision": str(revision)}}
    return generating("echo", "trigger", {"name": "echo-{{ request.object.metadata.name }}", "data": data})


def that_write():
    """With `echo`, they generate, clone, change and delete."""
    source = SETTINGS["configMap"]
    tell_targets = {
        "mutateExistingOnPolicyUpdate": True,
        "targets": [{"apiVersion": "v1", "kind": "ConfigMap", "namespace": "team*", "name": "target"}],
        "patchStrategicMerge": {"data": {"revision": "{{ request.object.data.revision }}"}},
    }
    of_source = {"any": [{"resources": {"kinds": ["ConfigMap"], "names": ["soak"], "namespaces": ["default"]}}]}
    litter = {"any": [{"resources": {"kinds": ["ConfigMap"], "selector": {"matchLabels": {"role": "litter"}}}}]}
    return [
        generating("copy", "trigger", {"name": "copy-{{ request.object.metadata.name }}", "clone": source}),
        reviews.policy("targets", match=of_source, mutate=tell_targets, spec={"background": True}),
        {
            "apiVersion": "kyverno.io/v2",
            "kind": "ClusterCleanupPolicy",
            "metadata": {"name": "litter"},
            "spec": {"match": litter, "schedule": "@every 3s"},
        },
    ]
