"""The two API groups of reports, and small CRDs for a cluster that lacks them."""

from typing import Final, NamedTuple

from proxy.values.json import Json
from proxy.values.kubernetes.plurals import plural_of


class ReportKind(NamedTuple):
    group: str
    version: str
    kind: str
    short_name: str
    namespaced: bool

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}"

    @property
    def plural(self) -> str:
        return plural_of(self.kind)

    def collection(self, namespace: str = "") -> str:
        return f"/apis/{self.api_version}{f'/namespaces/{namespace}' if namespace else ''}/{self.plural}"

    def definition(self) -> Json:
        """It checks no field, so that the reports of other tools fit as well."""
        columns: list[Json] = [
            {"name": "Kind", "type": "string", "jsonPath": ".scope.kind"},
            {"name": "Subject", "type": "string", "jsonPath": ".scope.name"},
            *(
                {"name": word.title(), "type": "integer", "jsonPath": f".summary.{word}"}
                for word in ("pass", "fail", "warn", "error", "skip")
            ),
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        ]
        version = {
            "name": self.version,
            "served": True,
            "storage": True,
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            "additionalPrinterColumns": columns,
        }
        return {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{self.plural}.{self.group}"},
            "spec": {
                "group": self.group,
                "scope": "Namespaced" if self.namespaced else "Cluster",
                "names": {"kind": self.kind, "plural": self.plural, "shortNames": [self.short_name]},
                "versions": [version],
            },
        }


class ReportFormat(NamedTuple):
    namespaced: ReportKind
    cluster_scoped: ReportKind

    def kind_for(self, namespace: str) -> ReportKind:
        return self.namespaced if namespace else self.cluster_scoped


OPEN_REPORTS: Final = "openreports.io"
FORMATS: Final = {
    "wgpolicyk8s.io": ReportFormat(
        ReportKind("wgpolicyk8s.io", "v1alpha2", "PolicyReport", "polr", namespaced=True),
        ReportKind("wgpolicyk8s.io", "v1alpha2", "ClusterPolicyReport", "cpolr", namespaced=False),
    ),
    OPEN_REPORTS: ReportFormat(
        ReportKind(OPEN_REPORTS, "v1alpha1", "Report", "reps", namespaced=True),
        ReportKind(OPEN_REPORTS, "v1alpha1", "ClusterReport", "creps", namespaced=False),
    ),
}
