"""The files in k8s/ that are made from others. `make manifests` writes them."""

import json
import subprocess

import yaml

from proxy.policy.kind_registry import RUN_KINDS
from proxy.scan.formats import FORMATS
from tests.tools.programs import ROOT, tool

NAME = "admission-proxy"
CHART = ROOT / "k8s" / "chart"

_SHORT_NAMES = {
    "clusterpolicies.kyverno.io": "cpol",
    "policies.kyverno.io": "pol",
    "policyexceptions.kyverno.io": "polex",
    "globalcontextentries.kyverno.io": "gctxentry",
    "validatingpolicies.policies.kyverno.io": "vpol",
    "namespacedvalidatingpolicies.policies.kyverno.io": "nvpol",
    "mutatingpolicies.policies.kyverno.io": "mpol",
    "namespacedmutatingpolicies.policies.kyverno.io": "nmpol",
    "generatingpolicies.policies.kyverno.io": "gpol",
    "namespacedgeneratingpolicies.policies.kyverno.io": "ngpol",
    "deletingpolicies.policies.kyverno.io": "dpol",
    "namespaceddeletingpolicies.policies.kyverno.io": "ndpol",
    "imagevalidatingpolicies.policies.kyverno.io": "ivpol",
    "namespacedimagevalidatingpolicies.policies.kyverno.io": "nivpol",
    "clustercleanuppolicies.kyverno.io": "ccleanpol",
    "cleanuppolicies.kyverno.io": "cleanpol",
}

_SCHEMA_DRAFT = {"$schema": "http://json-schema.org/draft-07/schema#"}
# A name of digits that is not quoted would reach its flag as %!s(int64=2024).
_LISTS_OF_NAMES = (".exceptionNamespaces", ".exclude.namespaces", ".exclude.users", ".exclude.groups")
_CONSTRAINTS = {
    **{path: {"type": "array", "items": {"type": "string"}} for path in _LISTS_OF_NAMES},
    # With "-unregister" it must still fit a label.
    ".name": {"type": "string", "pattern": "^[a-z]([-a-z0-9]{0,50}[a-z0-9])?$"},
    ".image.tag": {"type": ["string", "integer"]},
    ".replicas": {"type": "integer", "minimum": 1},
    ".resources": {"type": "object"},
    ".scan.resources": {"type": "object"},
    ".scan.format": {"enum": list(FORMATS)},
    ".certificate.source": {"enum": ["own", "cert-manager", "secret"]},
}

_CRDS_HEADER = """\
# Made by `make manifests`. Small CRDs under Kyverno's names, for a cluster that lacks them.
# Use `kubectl create`, which leaves existing ones alone. `apply` replaces Kyverno's; `delete` deletes every policy.
"""

_INSTALL_HEADER = f"""\
# Made from k8s/chart by `make manifests`. No image is published: docs/install.md says how to build and name one.
# The Namespace lacks the label of the other objects, so that `kubectl delete -l` spares it and what else it holds.
apiVersion: v1
kind: Namespace
metadata:
  name: {NAME}
  labels:
    pod-security.kubernetes.io/enforce: restricted
"""


def helm(*arguments, check=True):
    done = subprocess.run([tool("helm"), *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stderr
    return done


def render(*flags):
    """The chart's objects."""
    return list(filter(None, yaml.safe_load_all(_template(*flags))))


def _template(*flags):
    return helm("template", NAME, CHART, f"--namespace={NAME}", "--kube-version=1.34.0", *flags).stdout


def _definition(kind):
    name = f"{kind.plural}.{kind.group}"
    ready = '.status.conditions[?(@.type=="Ready")]'
    versions = [
        {
            "name": version,
            "served": True,
            "storage": version == kind.versions[0],
            "subresources": {"status": {}},
            # The proxy checks policies itself. A field that the API server dropped could not be refused by name.
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            "additionalPrinterColumns": [
                {"name": "Ready", "type": "string", "jsonPath": f"{ready}.status"},
                {"name": "Reason", "type": "string", "jsonPath": f"{ready}.reason"},
                {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
                {"name": "Message", "type": "string", "jsonPath": f"{ready}.message", "priority": 1},
            ],
        }
        for version in kind.versions
    ]
    names = {"kind": kind.kind, "plural": kind.plural, "categories": ["kyverno"]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": name},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": names | ({"shortNames": [_SHORT_NAMES[name]]} if name in _SHORT_NAMES else {}),
            "versions": versions,
        },
    }


def _schema(value, path=""):
    """Takes the types of the defaults, so that Helm refuses a misspelt value."""
    if path in _CONSTRAINTS:
        return _CONSTRAINTS[path]
    if isinstance(value, dict) and value:
        properties = {key: _schema(item, f"{path}.{key}") for key, item in value.items()}
        return {"type": "object", "additionalProperties": False, "properties": properties}
    return {"type": {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer"}[type(value)]}


def _crds_file(definitions):
    return _CRDS_HEADER + yaml.safe_dump_all(definitions, sort_keys=False, default_flow_style=None, width=160)


def generated():
    """The text that each file should hold."""
    values = yaml.safe_load((CHART / "values.yaml").read_text()) | {"global": {}}  # Helm adds it to a subchart.
    policies = [*map(_definition, RUN_KINDS)]
    reports = {group: [kind.definition() for kind in kinds] for group, kinds in FORMATS.items()}
    documents = (
        part.strip().splitlines() for part in _template("--no-hooks", "--skip-schema-validation").split("---\n")
    )
    texts = ["".join(f"{line}\n" for line in lines if line and not line.startswith("# Source")) for lines in documents]
    # kubectl deletes in file order. With these last, the replicas have lost the right to put them back.
    texts.sort(key=lambda text: "WebhookConfiguration\n" in text)
    return {
        CHART / "values.schema.json": json.dumps(_schema(values) | _SCHEMA_DRAFT, indent=2) + "\n",
        CHART / "files" / "crds.yaml": _crds_file(policies),
        **{CHART / "files" / f"{group}.yaml": _crds_file(each) for group, each in reports.items()},
        ROOT / "k8s" / "crds.yaml": _crds_file(policies + reports["wgpolicyk8s.io"]),
        ROOT / "k8s" / "install.yaml": "---\n".join(filter(None, [_INSTALL_HEADER, *texts])),
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
