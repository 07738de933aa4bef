"""What a workload's next rollout would create."""

from collections.abc import Iterator
from typing import Final

from proxy.values.json import Json, dig, map_at, text_at
from proxy.values.kubernetes.owners import controller_of
from proxy.values.kubernetes.workloads import TEMPLATE_PATHS

_HASH: Final = "xxxxxxxxxx"
_GROUPS: Final = ("v1", "apps/v1", "batch/v1")


def rolls_out(value: Json) -> bool:
    """Whether it is a built-in controller of Pods that no other such controller manages, and that is not finished."""
    controller = controller_of(value)
    return (
        bool(TEMPLATE_PATHS.get(text_at(value, "kind")))
        and text_at(value, "apiVersion") in _GROUPS
        and not (controller and controller.kind in TEMPLATE_PATHS)
        and not dig(value, "status", "completionTime")
    )


def next_rollout(workload: Json) -> Iterator[Json]:
    """The ReplicaSet or Job if there is one between, and then a Pod. Placeholders stand for the random names."""
    owner, name = workload, text_at(workload, "metadata", "name")
    if workload["kind"] == "Deployment":
        template = _labelled(dict(map_at(workload, "spec", "template")), {"pod-template-hash": _HASH})
        spec = {key: value for key, value in map_at(workload, "spec").items() if key in ("replicas", "selector")}
        source = {"metadata": template["metadata"], "spec": {**spec, "template": template}}
        yield (owner := _owned(workload, "apps/v1", "ReplicaSet", f"{name}-{_HASH}", source))
    elif workload["kind"] == "CronJob":
        yield (owner := _owned(workload, "batch/v1", "Job", f"{name}-00000000", dig(workload, "spec", "jobTemplate")))
    suffix = "0" if owner["kind"] == "StatefulSet" else "xxxxx"
    pod = _owned(owner, "v1", "Pod", f"{text_at(owner, 'metadata', 'name')}-{suffix}", dig(owner, "spec", "template"))
    pod["spec"].setdefault("serviceAccountName", "default")  # The API server sets it before any webhook is called.
    yield pod


def _labelled(template: Json, labels: dict[str, str]) -> Json:
    metadata = {**map_at(template, "metadata"), "labels": {**map_at(template, "metadata", "labels"), **labels}}
    return {**template, "metadata": metadata}


def _owned(owner: Json, api_version: str, kind: str, name: str, template: Json) -> Json:
    reference = {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": text_at(owner, "metadata", "name"),
        "uid": text_at(owner, "metadata", "uid"),
        "controller": True,
    }
    metadata = {
        **{key: value for key, value in map_at(template, "metadata").items() if key in ("labels", "annotations")},
        "name": name,
        "namespace": text_at(owner, "metadata", "namespace"),
        "ownerReferences": [reference],
    }
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": dict(map_at(template, "spec"))}
