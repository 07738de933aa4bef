"""Marks Kyverno's CRDs so that no tool deletes them with it. To delete a CRD deletes every object of its kind."""

import gzip
import re
import zlib
from base64 import b64decode, b64encode
from collections.abc import Container, Iterator
from typing import Final

import orjson

from proxy.documents.files import InputError, dump_yaml, parse_yaml
from proxy.kube.paths import DEFINITIONS, ONLY_METADATA
from proxy.migration.kyverno_installation import HelmRelease
from proxy.offline.blocking_cluster import BlockingCluster
from proxy.policy.kind_registry import is_kyverno_policy_kind
from proxy.values.json import Json, map_at, text_at

_REPORT_GROUPS: Final = ("wgpolicyk8s.io", "openreports.io")
_HELM_KEEPS: Final = {"helm.sh/resource-policy": "keep"}
_FLUX_KEEPS: Final = {"kustomize.toolkit.fluxcd.io/prune": "disabled"}
_ARGO_OPTIONS: Final = "argocd.argoproj.io/sync-options"


def policy_resources(cluster: BlockingCluster) -> list[str]:
    """Each is also the name of its CRD."""
    served = (each for each in cluster.resources if is_kyverno_policy_kind(each.group, each.kind))
    return sorted({f"{each.plural}.{each.group}" for each in served})


def keep_crds(cluster: BlockingCluster) -> Iterator[str]:
    """Those of policies, and of the reports that `scan` goes on writing. Yields what it did. Raises InputError."""
    names = {*policy_resources(cluster)}
    names.update(f"{each.plural}.{each.group}" for each in cluster.resources if each.group in _REPORT_GROUPS)
    definitions = [
        each for each in cluster.items(DEFINITIONS, accept=ONLY_METADATA) if each["metadata"]["name"] in names
    ]
    if not definitions:
        raise InputError("the cluster has no policy CRD")
    for definition in definitions:
        name, present = definition["metadata"]["name"], map_at(definition, "metadata", "annotations")
        options = [
            each
            for each in present.get(_ARGO_OPTIONS, "").split(",")
            if not each.strip().startswith(("Delete=", "Prune="))
        ]
        marks = (
            _HELM_KEEPS
            | _FLUX_KEEPS
            | {_ARGO_OPTIONS: ",".join(filter(None, (*options, "Delete=false", "Prune=false")))}
        )
        if not marks.items() <= present.items():
            cluster.patch(f"{DEFINITIONS}/{name}", {"metadata": {"annotations": marks}})
        yield f"kept {name}"
    for release in sorted(set(filter(None, map(HelmRelease.of, definitions)))):
        yield _keep_in_release(cluster, release, names)


def _keep_in_release(cluster: BlockingCluster, release: HelmRelease, names: Container[str]) -> str:
    """`helm uninstall` reads the mark from its own record of the release, and not from the object."""
    subject = f"the Helm release {release.name} in {release.namespace}"
    for plural in ("secrets", "configmaps"):
        # Flux keeps the record beside its HelmRelease, which may be in another namespace.
        query = {"labelSelector": f"owner=helm,name={release.name},status!=superseded"}
        marked = 0
        for record in cluster.items(f"/api/v1/{plural}", query):
            metadata = record["metadata"]
            try:
                stored = text_at(record, "data", "release")
                content = orjson.loads(gzip.decompress(b64decode(b64decode(stored) if plural == "secrets" else stored)))
                if text_at(content, "namespace") != release.namespace:
                    continue
                manifest = with_crds_kept(text_at(content, "manifest"), names)
            except (ValueError, OSError, EOFError, zlib.error) as error:
                if metadata["namespace"] != release.namespace:
                    continue  # Anyone can give a Secret these labels.
                raise InputError(f"cannot read {subject}, so helm uninstall would delete its CRDs: {error}") from None
            marked += 1
            if manifest != content.get("manifest"):
                packed = b64encode(gzip.compress(orjson.dumps(content | {"manifest": manifest})))
                data = {"release": (b64encode(packed) if plural == "secrets" else packed).decode()}
                change = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "data": data}
                cluster.patch(f"/api/v1/namespaces/{metadata['namespace']}/{plural}/{metadata['name']}", change)
        if marked:
            return f"marked them in {subject}; a helm upgrade undoes that, so run this again after one"
    return (
        f"the cluster holds no record of {subject}, so only a Helm that keeps its records elsewhere could delete them"
    )


def with_crds_kept(manifest: str, names: Container[str]) -> str:
    """Every other document stays as it was, byte for byte. Raises ValueError."""
    return "".join(_kept(part, names) for part in re.split(r"(?m)(^---[ \t]*\r?\n(?:#.*\n)*)", manifest))


def _kept(text: str, names: Container[str]) -> str:
    document: Json = parse_yaml(text) if "CustomResourceDefinition" in text else None
    if text_at(document, "kind") != "CustomResourceDefinition" or text_at(document, "metadata", "name") not in names:
        return text
    annotations = map_at(document, "metadata", "annotations")
    if _HELM_KEEPS.items() <= annotations.items():
        return text
    document["metadata"]["annotations"] = {**annotations, **_HELM_KEEPS}
    return dump_yaml(document)
