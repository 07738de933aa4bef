"""Calls to the API server as the tests' administrator, over one connection."""

import http.client
import json
import ssl
import time
from typing import NamedTuple
from urllib.parse import quote

from tests.chainsaw.failure import StepFailure


class ApiAnswer(NamedTuple):
    body: dict | None = None
    error: dict | None = None
    """The Status of a refusal."""


class AdminApi:
    def __init__(self, port, folder):
        context = ssl.create_default_context(cafile=folder / "ca.crt")
        context.load_cert_chain(folder / "user.crt", folder / "user.key")
        self.connection = http.client.HTTPSConnection("127.0.0.1", port, context=context, timeout=60)
        self.kinds = {}

    def call(self, method, path, body=None):
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            self.connection.request(method, path, body and json.dumps(body), {"Content-Type": media})
            reply = self.connection.getresponse()
            text = reply.read()
        except (OSError, http.client.HTTPException):
            self.connection.close()
            raise
        value = json.loads(text) if text.startswith(b"{") else {"code": reply.status, "message": text.decode()}
        return ApiAnswer(body=value) if reply.status < 300 else ApiAnswer(error=value)

    def resource(self, version, kind):
        root = f"/apis/{version}" if "/" in version else f"/api/{version}"
        if kind not in self.kinds.get(version, {}):
            served = (self.call("GET", root).body or {}).get("resources", [])
            self.kinds[version] = {each["kind"]: each for each in served if "/" not in each["name"]}
        if kind not in self.kinds[version]:
            raise StepFailure(f"the cluster does not serve {version} {kind}")
        return root, self.kinds[version][kind]

    def collection(self, item, namespace):
        root, resource = self.resource(item["apiVersion"], item["kind"])
        namespace = resource["namespaced"] and (item.get("metadata", {}).get("namespace") or namespace)
        return f"{root}/namespaces/{namespace}/{resource['name']}" if namespace else f"{root}/{resource['name']}"

    def path(self, item, namespace=None):
        return f"{self.collection(item, namespace)}/{quote(item['metadata']['name'])}"

    def find(self, item, namespace=None):
        """The stored objects with this one's name, or else with its labels."""
        metadata = item.get("metadata", {})
        if metadata.get("name"):
            return list(filter(None, [self.call("GET", self.path(item, namespace)).body]))
        selector = quote(",".join(f"{key}={value}" for key, value in metadata.get("labels", {}).items()))
        listed = self.call("GET", f"{self.collection(item, namespace)}?labelSelector={selector}").body or {}
        return [{"apiVersion": item["apiVersion"], "kind": item["kind"]} | each for each in listed.get("items", [])]

    def remove(self, path, query=""):
        """Deletes an object or a collection at once, whatever its finalizers."""
        for _ in range(50):  # For a moment, the proxy may still hold a deleted policy that forbids this.
            reply, error = self.call(
                "DELETE", path + query, {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
            )
            if not error or "webhook" not in error["message"]:
                break
            time.sleep(0.1)
        else:
            raise RuntimeError(f"cannot clean up: {error['message']}")
        for left in reply.get("items", [reply]) if reply and "/customresourcedefinitions/" not in path else []:
            if left["metadata"].get("finalizers"):
                own = f"{path}/{left['metadata']['name']}" if query else path
                self.call("PATCH", own, {"metadata": {"finalizers": None}})
