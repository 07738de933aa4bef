"""The objects that a real API server puts in its reviews."""

import json
from contextlib import contextmanager

from tests.support.pki import Authority
from tests.support.services import Service

_EVERYTHING = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["CREATE"]}


@contextmanager
def recorded_objects(cluster):
    """Gives a function from a manifest to the object in its review, or None if the API server sends no review.

    The webhook is a mutating one, which is called before the object is validated, and it refuses every dry run.
    """
    namespace, authority, seen = cluster.new_namespace(), Authority(), []

    def refuse(call):
        review = json.loads(call.body)
        seen.append(review["request"]["object"])
        call.reply({**review, "request": None, "response": {"uid": review["request"]["uid"], "allowed": False}})

    def send(manifest):
        seen.clear()
        cluster.create({**manifest, "metadata": {**manifest["metadata"], "namespace": namespace}}, dry_run=True)
        return seen[0] if seen else None

    conditions = [{"name": "dry-run", "expression": "request.dryRun && request.resource.resource != 'podtemplates'"}]
    with (
        Service(refuse, authority=authority) as service,
        cluster.webhook(
            namespace, service.url, authority.pem, mutating=True, rules=[_EVERYTHING], matchConditions=conditions
        ),
    ):
        yield send
