"""Reading the reports that `scan` keeps."""

from tests.support import reviews

WG_POLICY = "/apis/wgpolicyk8s.io/v1alpha2"


def scanned(document, **spec):
    """The policy, with background scans left on."""
    return document | {"spec": document["spec"] | {"background": True} | spec}


def wants_label(label="team", **options):
    return scanned(reviews.label_policy(label, action="Audit", **options))


def reports_in(cluster, namespace=""):
    """By `Kind/name` of their objects."""
    path = f"{WG_POLICY}/namespaces/{namespace}/policyreports" if namespace else f"{WG_POLICY}/clusterpolicyreports"
    found = (cluster.get(path) or {}).get("items", [])
    return {f"{each['scope']['kind']}/{each['scope']['name']}": each for each in found if "scope" in each}


def findings_in(cluster, namespace=""):
    """For each object, its results as `policy result`."""
    return {
        subject: [f"{each['policy']} {each['result']}" for each in report["results"]]
        for subject, report in reports_in(cluster, namespace).items()
    }
