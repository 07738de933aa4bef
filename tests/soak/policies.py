"""The policies of the soak. Those that are edited show their revision in what they answer."""

from tests.support import cel, reviews
from tests.support.lookup_rig import deny_when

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
            annotations={"admission-proxy/timeout": "2s"},
            context=[{"name": "reply", "apiCall": call}],
            validate=deny_when("{{ reply.allowed }}", "Equals", False, "the service said no"),
            **_only("service"),
        ),
    ]
