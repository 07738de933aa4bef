"""Whole commands, run in process on files in a scratch folder. None is given a cluster, a registry or a probe."""

import gzip
import re
import tempfile
from argparse import Namespace
from contextlib import suppress
from dataclasses import fields
from functools import cache
from pathlib import Path

import orjson

from proxy.app.settings import GROUPS
from proxy.documents.files import InputError
from proxy.impact.log_lines import LogReader
from proxy.kube.errors import ConfigError
from proxy.kube.kubeconfig import read_context
from proxy.rules.patch.custom_schema import merge_entry
from proxy.rules.patch.schema import custom_schema
from proxy.schemas.wire_form import wire_form
from proxy.settings.parser import Settings, name_of
from tests.fuzz import seeds
from tests.fuzz.seeds import on_pair
from tests.support import audit_events, cel, offline, reviews, webhook_objects
from tests.support.installed import crd
from tests.support.pki import Authority

_DEADLINE = f"--rule-timeout={seeds.DEADLINE}s"
_OUTSIDE = re.compile(r"\A/|\.\.")
_POLICIES = (
    offline.policy("team", offline.needs_team(), offline.sets_label("label", a="b")),
    offline.policy("any", offline.says("{{ request.oldObject.metadata.name }} {{ serviceAccountName }}", "*")),
    cel.validating("object.spec.containers.all(c, c.image != request.userInfo.username)"),
)


@cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="fuzz-")


def _file(name, *documents, text=None):
    """JSON, which is written far faster than YAML."""
    path = Path(_scratch().name, name)
    path.write_bytes(b"\n---\n".join(map(orjson.dumps, documents)) if text is None else text)
    return path


def _run(*arguments):
    done = offline.command(*arguments)
    assert "internal error" not in done.out + done.err, f"an internal error: {(done.out + done.err)[-2000:]}"


@on_pair
def check(policy, _):
    _run("check", _file("policy.yaml", policy))


@on_pair
def apply(policy, resource):
    stored = _file("stored.yaml", reviews.config_map(), reviews.pod())
    files = _file("policy.yaml", policy), "-r", _file("resource.yaml", resource), "--target-resource", stored
    _run("apply", *files, "--context-file", stored, "--explain", _DEADLINE)


def policies_with(pattern):
    return lambda: [seed for seed in seeds.policy_parts() if re.search(pattern, seed)]


@on_pair
def manifest(resource, _):
    mutating = offline.rule("label", "*", mutate={"patchStrategicMerge": {"metadata": {"labels": {"a": "b"}}}})
    _run("apply", _file("policy.yaml", offline.policy("label", mutating)), "-r", _file("resource.yaml", resource))
    if type(resource) is dict and all(type(resource.get(key)) is str for key in ("apiVersion", "kind")):
        assert wire_form(sent := wire_form(resource)) == sent, "the wire form changes when it is written again"


def manifest_seeds():
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": {"a": "b"}}
    return [orjson.dumps([each, 0]) for each in (secret, *(resource for _, resource in seeds.cases()))]


@on_pair
def definition(document, resource):
    pattern = {"spec": {"parts": [{"name": "?*", "size": ">1"}], "mode": "fast", "notes": {"a": "b"}}}
    widgets = {"apiGroups": ["example.com"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["widgets"]}
    merging = cel.mutating("Object{spec: Object.spec{parts: [Object.spec.parts{name: 'a', size: 3}]}}")
    policies = [offline.policy("widgets", offline.rule("parts", "Widget", validate={"pattern": pattern}))]
    for each in (merging, cel.validating("object.spec.parts.all(p, p.size > object.spec.notes.a)")):
        policies.append(each | {"spec": each["spec"] | {"matchConstraints": {"resourceRules": [widgets]}}})
    _run("check", _file("policy.yaml", document, *policies))
    files = "-r", _file("resource.yaml", resource), "--context-file", _file("stored.yaml", document)
    _run("apply", _file("policy.yaml", *policies), *files, _DEADLINE)
    custom_schema(merge_entry(document, "v1") or {})


def definition_seeds():
    size = {"x-kubernetes-int-or-string": True, "default": 1}
    part = {"type": "object", "properties": {"name": {"type": "string", "default": "a"}, "size": size}}
    keyed = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
    fields = {
        "parts": {"type": "array", "items": part, **keyed},
        "mode": {"type": "string", "enum": ["fast", "slow"]},
        "notes": {"type": "object", "additionalProperties": {"type": "string"}, "x-kubernetes-map-type": "atomic"},
        "inner": {"allOf": [{"$ref": "a"}], "x-kubernetes-embedded-resource": True},
    }
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}}
    spec = {"parts": [{"name": "a", "size": 2}], "mode": "fast", "notes": {"a": "b"}}
    widget = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": spec}
    return [orjson.dumps([crd("example.com", "Widget", "widgets", schema=schema, status=True), widget])]


def _names_outside(value, key=""):
    if type(value) is str:
        return key not in ("urlPath", "path") and bool(_OUTSIDE.search(value))
    members = value.items() if type(value) is dict else [(key, each) for each in value] if type(value) is list else ()
    return any(_names_outside(member, name) for name, member in members)


@on_pair
def suite(test, files):
    """An input that could name a file outside the scratch folder is passed over."""
    if type(files) is not dict or _names_outside([test, files]):
        return
    for stale in Path(_scratch().name).iterdir():
        stale.unlink()
    for name, documents in files.items():
        if re.fullmatch(r"\w[-.\w]{0,60}", name) and type(documents) is list:
            _file(name, *documents)
    _run("test", _file("kyverno-test.yaml", test), _DEADLINE)


def suite_seeds():
    return [seed for seed in seeds.suites() if not _names_outside(orjson.loads(seed))]


@on_pair
def audit_log(first, second):
    log = _file("audit.log", text=b"\n".join(map(orjson.dumps, (first, second))))
    drafts = Path(_scratch().name, "drafts.yaml")
    drafts.unlink(missing_ok=True)
    form = ("text", "json", "html")[log.stat().st_size % 3]
    _run("impact", _file("policy.yaml", *_POLICIES), "--audit-log", log, "-o", form, "--draft-exceptions", drafts)


def audit_log_seeds():
    event, pod = audit_events.event, offline.pod("web-5d8f-abcde", "shop", **{"pod-template-hash": "5d8f"})
    owner = {"kind": "ReplicaSet", "name": "web-5d8f", "controller": True}
    pod["metadata"] |= {"uid": "u", "resourceVersion": "1", "ownerReferences": [owner], "finalizers": ["a"]}
    made = event("create", pod)
    payload = {"methodName": "io.k8s.core.v1.pods.create", "resourceName": "core/v1/namespaces/shop/pods/web"}
    denied = {"code": 400, "message": 'admission webhook "a" denied the request'}
    others = [
        *(event(verb, pod) for verb in ("update", "patch", "delete", "get")),
        event("create", reviews.deployment(pod), level="Request", impersonatedUser=audit_events.ALICE),
        event("update", pod, level="Metadata", subresource="scale", responseStatus=denied),
        event("create", pod, subresource="exec", query="?command=ls&container=a&tty=1&ports=80"),
        event("deletecollection", pod, responseObject={"kind": "PodList", "items": [pod]}),
        {"items": [made]},
        {"records": [{"properties": {"log": orjson.dumps(made).decode()}}]},
        {key[0].upper() + key[1:]: part for key, part in made.items()},
        {
            "protoPayload": payload | {"request": pod, "response": pod, "status": {}},
            "timestamp": "2026-03-01T12:00:00Z",
        },
    ]
    return [orjson.dumps([made, other]) for other in others]


def audit_file(data):
    with suppress(InputError):
        list(LogReader().events(_file("audit.log", text=data)))


def audit_file_seeds():
    plain = b'{"verb": "get"}\r\n{"items": [{"verb": "get"}]}\n{"message": "{}"}'
    texts = [plain, *(plain.decode().encode(name) for name in ("utf-8-sig", "utf-16", "utf-32"))]
    return texts + [gzip.compress(text, 0) for text in texts]


@on_pair
def webhooks(configuration, service):
    _run("doctor", _file("webhooks.yaml", configuration, service), "--no-probe")


def webhooks_seeds():
    terms = {"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "a", "operator": "NotIn", "values": ["b"]}]}
    conditions = [{"name": "a", "expression": "request.namespace != 'tools'"}]
    everything = webhook_objects.rule(["*/*"], ["*"], ["*"], ["*"], scope="*")
    hooks = (
        webhook_objects.hook(everything, namespaceSelector=terms, objectSelector=terms, matchConditions=conditions),
        webhook_objects.hook(url="https://a.example:8443/b", ca=Authority().pem, failurePolicy="Fail"),
    )
    return [orjson.dumps([webhook_objects.configuration(hook), webhook_objects.service()]) for hook in hooks]


def kubeconfig(data):
    """It is only read. No plugin is run, and no file that it names is opened."""
    with suppress(ConfigError):
        read_context([_file("kubeconfig", text=data)], None)


def kubeconfig_seeds():
    plugin = {"command": "./a", "apiVersion": "v1", "args": ["a"], "env": [{"name": "a"}], "interactiveMode": "Never"}
    users = (
        {"token": "a", "tokenFile": "b", "as": "c", "as-uid": "d", "as-groups": ["e"], "as-user-extra": {"f": ["g"]}},
        {"exec": plugin},
        {"auth-provider": {"name": "oidc", "config": {"idp-certificate-authority": "a", "expiry": "2027-01-01"}}},
    )
    common = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a", "namespace": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": "https://a.example:1", "proxy-url": "http://b.example"}}],
    }
    return [orjson.dumps(common | {"users": [{"name": "a", "user": user}]}) for user in users]


def kubeconfig_text_seeds():
    return [offline.dump_yaml(orjson.loads(seed)).encode() for seed in kubeconfig_seeds()]


def settings_file(data):
    with suppress(InputError):
        Settings(GROUPS, Namespace(config=_file("settings.yaml", text=data)))


def settings_file_seeds():
    values = ("5s", "1Mi", "7", "127.0.0.1:1", "https://*.a.example", "'[Pod,a,*]'", "a=b,c notin (d)", "[a/b]")
    return [f"{name_of(each)}: {value}".encode() for group in GROUPS for each in fields(group) for value in values]
