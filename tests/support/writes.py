"""Rules that write, run against a few stored objects."""

from proxy.model.lookup import ApiCall
from proxy.model.rule import WRITE_PHASES
from proxy.offline.file_lookups import FileLookups
from proxy.offline.static_discovery import StaticDiscovery
from tests.support.engine import WITH_PASSES, Engine, data


class Stored(FileLookups):
    """Notes each call to the API server. `replies` answers lookups by their type, ahead of the objects."""

    def __init__(self, objects, replies):
        super().__init__(StaticDiscovery())
        self.calls, self._replies = [], replies
        for each in objects:
            self.add(each)

    def peek(self, lookup, scope):
        if isinstance(lookup, ApiCall):
            self.calls.append(lookup)
        return self._replies.get(type(lookup)) or super().peek(lookup, scope)


class Writes(Engine):
    def __init__(self, *documents, stored=(), replies=None, **options):
        super().__init__(*documents, host=Stored(stored, replies or {}), **options)

    @property
    def facts(self):
        (rule,) = self.bundle.policies[0].write_rules
        return rule.facts.writes

    def outcome(self, trigger, *arguments, **fields):
        request, reviewer = self.request(trigger, *arguments, **fields), self.reviewer(mode=WITH_PASSES)
        results = [each for phase in WRITE_PHASES for each in reviewer.review_writes_blocking(request, phase).results]
        assert len(results) <= 1
        return results[0].outcome if results else None

    def objects(self, trigger, *arguments, **fields):
        return [each.value for each in self._wanted(trigger, *arguments, **fields).objects]

    def changed(self, trigger, *arguments, **fields):
        changes = self._wanted(trigger, *arguments, **fields).changes
        return {f"{each.path.namespace}/{each.path.name}": each.changed for each in changes}

    def _wanted(self, trigger, *arguments, **fields):
        outcome = self.outcome(trigger, *arguments, **fields)
        assert outcome.status != "error", outcome.message
        return outcome.wanted


def stored(kind, place, body=None, **metadata):
    """A core object. `place` is `namespace/name`, or a name alone."""
    namespace, _, name = place.rpartition("/")
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **metadata}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **({"data": body} if body else {})}


def document(api_version, kind, spec, namespace="", annotations=None):
    metadata = {"name": "p", "namespace": namespace, "annotations": annotations}
    metadata = {key: value for key, value in metadata.items() if value}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def classic(rule, namespace="", annotations=None, **spec):
    """One rule, which ConfigMaps set off unless it has a `match`."""
    rule = {"name": "r", "match": {"any": [{"resources": {"kinds": ["ConfigMap"]}}]}, **data(rule)}
    kind = "Policy" if namespace else "ClusterPolicy"
    return document("kyverno.io/v1", kind, {"rules": [rule], **spec}, namespace, annotations)


def resources(*names, **more):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": list(names)}
    return {"resourceRules": [rule], **more}


def cel(kind, spec, namespace="", annotations=None):
    spec = {"matchConstraints": resources("configmaps"), **data(spec)}
    return document("policies.kyverno.io/v1", f"Namespaced{kind}" if namespace else kind, spec, namespace, annotations)
