"""Targets for what the three processes store in the cluster and read back, and for what others store there."""

import asyncio
import zlib
from base64 import b64decode, b64encode
from contextlib import suppress
from functools import cache

import orjson

from proxy.control.stamps.format import Claims, SignedClaims
from proxy.control.webhooks.tokens import KEYRING_ANNOTATION, Keyring
from proxy.documents.files import InputError
from proxy.findings.admitted import AdmittedFinding, decode_admitted, encode_admitted
from proxy.kube.installation import Installation
from proxy.migration.keep_crds import with_crds_kept
from proxy.model.memory_budget import MemoryBudget, Tenure
from proxy.policy.meaning import meaning_of
from proxy.policy.stand_in import claim_of
from proxy.reconcile.expiry import expiry_of
from proxy.reconcile.ledger import Firing, Owned, RuleRecord, WriteLedger
from proxy.reconcile.objects import OWNER_ANNOTATION, Locator
from proxy.reconcile.ownership import Proof, proof_of, sign_proof
from proxy.scan.report import _READS_CLOCK, ObjectReport, succeeding
from proxy.scan.report_store import StoredReport
from proxy.scan.seal import FindingSeal
from proxy.sidecar.upstream_reply import UpstreamFailed, patched, read_verdict
from proxy.sources.cluster.last_good import LastGoodVersions
from proxy.sources.cluster.policy_object import Bodies, summarize
from proxy.values.kubernetes.schedule import parse_schedule
from tests.fuzz import seeds
from tests.fuzz.seeds import on_pair
from tests.support import reviews
from tests.unit.migration.test_plan import plan_for

NOW = 1_800_000_000
HOME = Installation("admission-proxy", "admission-proxy")
PLACE = Locator("", "ConfigMap", "a", "b")
FIRING = Firing("rule", PLACE, "uid")


def _annotated(key, text):
    metadata = {"namespace": "a", "name": "b", "uid": "uid", "annotations": {key: text}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}


@on_pair
def annotation(value, _):
    """Each reader gives nothing for a text that we did not write, and never raises."""
    text = value if type(value) is str else orjson.dumps(value).decode()
    if stamp := SignedClaims.parse(text):
        assert len(stamp.key) == 16, "a stamp's key has another length than ours"
    if keyring := Keyring.of(_annotated(KEYRING_ANNOTATION, text)):
        assert Keyring.of(_annotated(KEYRING_ANNOTATION, keyring.annotation)) == keyring and keyring.prefix is not None
    proof_of(WriteLedger(None, HOME), _annotated(OWNER_ANNOTATION, text))
    # A finding of ours always names its policy and its operation.
    found = tuple(each for each in decode_admitted(text) if each.policy_kind and each.policy and each.operation)
    assert decode_admitted(encode_admitted(found)) == found, "findings change when stored"
    FindingSeal("secret").open(text, "uid")


def annotation_seeds():
    findings = [AdmittedFinding(*"abcdefghij")]
    texts = (
        str(SignedClaims(Claims("ttl", "", "pods", "a", "b", "", "", NOW, {"a": ["b"]}), "ab" * 8, bytes(64))),
        Keyring("a", "b", "c", 1, 2, 1, True, False).annotation,
        sign_proof(WriteLedger(None, HOME), Proof(FIRING, "epoch", ("a",), PLACE), PLACE, "uid"),
        encode_admitted(findings),
    )
    sealed = FindingSeal("secret").close(findings, "uid")
    return [orjson.dumps([value, 0]) for value in (*map(orjson.loads, texts), sealed)]


class _Secrets:
    """A client that holds a ledger's head and its first page."""

    def __init__(self, **stored):
        self.stored = stored

    async def request(self, _method, path):
        value = self.stored.get(path.rpartition("-")[2])
        return value and {"data": {"ledger": b64encode(zlib.compress(orjson.dumps(value))).decode()}}

    async def read(self, _method, path, body, **_):
        self.stored[path.rpartition("-")[2]] = orjson.loads(zlib.decompress(b64decode(body["data"]["ledger"])))


@cache
def _loop():
    return asyncio.new_event_loop()


@on_pair
def ledger(head, page):
    """One that loads must also take the changes that follow."""
    loaded = WriteLedger(_Secrets(**{"ledger": head, "0": page}), HOME)
    try:
        _loop().run_until_complete(loaded.load())
    except InputError:
        return
    for firing in loaded.marks:
        loaded.keep(firing)
    _loop().run_until_complete(loaded.save())
    for firing in list(loaded.marks):
        loaded.forget(firing)


def ledger_seeds():
    written = WriteLedger(secrets := _Secrets(), HOME)
    written.rules["rule"] = RuleRecord("kyverno.io", "Policy", "a", "b", "c", kinds=[["", "v1", "ConfigMap"]])
    written.deletes["rule"] = [NOW, 1, 0]
    written.own(FIRING, PLACE, Owned("uid", "a", "b", PLACE))
    asyncio.run(written.save())
    return [orjson.dumps([secrets.stored["ledger"], secrets.stored["0"]])]


@on_pair
def stored_policy(policy, status):
    """As a watch brings it, and as a last good version. The API server vouches only for the kind and the metadata."""
    if type(policy) is not dict:
        return
    bodies = Bodies(MemoryBudget().account("policies", Tenure.STANDING), 1 << 20)
    LastGoodVersions(None, HOME, bodies, lambda: None)._keep(("a", "b"), {"data": policy, "revision": status})
    metadata = {"name": "a", "namespace": "b", "uid": "c", "resourceVersion": "1"}
    if all(type(policy.get(key)) is str for key in ("apiVersion", "kind")):
        summarize(policy | {"metadata": metadata, "status": status}, None, bodies, counts=True)
        claim_of(meaning_of(policy))  # `summarize` only logs what this raises.


def stored_policy_seeds():
    status = {"conditions": [{"type": "Ready", "status": "True", "reason": "a"}], "rulecount": {"validate": 1}}
    tenants = {"ClusterPolicy": "Policy"}
    return [
        orjson.dumps([policy | {"kind": tenants.get(policy["kind"], policy["kind"])}, status])
        for policy, _ in seeds.cases()
    ]


_REPORT = {
    "metadata": {"resourceVersion": "1", "labels": {}, "annotations": {}, "ownerReferences": [{"uid": "a"}]},
    "scope": {"apiVersion": "v1", "kind": "Pod", "namespace": "a", "name": "b", "uid": "c"},
    "summary": {"fail": 1, "warn": 0, "error": 0},
    "results": [{"policy": "a", "rule": "b", "result": "fail", "message": "1h", "properties": {_READS_CLOCK: "true"}}],
}


@on_pair
def report(earlier, _):
    """Tenants may be able to edit a report."""
    if type(earlier) is dict:
        succeeding(earlier, _REPORT, ObjectReport(StoredReport.of(earlier).subject, []), NOW)


def report_seeds():
    return [orjson.dumps([_REPORT, 0])]


def schedule(text):
    try:
        parsed = parse_schedule(text)
    except ValueError:
        return
    assert parsed.next_after(NOW) > NOW, "the next run is not in the future"


def schedule_seeds():
    usual = (b"*/5 0-6,22 ? JAN-mar 1#2", b"CRON_TZ=Europe/Berlin 30 2 L * 5L", b"@every 1h30m", b"TZ=UTC @daily")
    return [*usual, b"0 0 29 2 SUN/7", b"0 0 LW * *"]


def time_to_live(text):
    expiry_of(text, NOW)


def time_to_live_seeds():
    return [b"2027-01-02", b"2027-01-02T150405Z", b"1.5d", b"2w3h", b"90s"]


@on_pair
def upstream_reply(reply, patch):
    """`patch` goes into the reply in base64, which would hide it from the mutator."""
    body = orjson.dumps(reply).replace(b"PATCH", b64encode(orjson.dumps(patch)))
    with suppress(UpstreamFailed):
        patched(reviews.pod(), read_verdict(body, "a", orjson.loads, may_patch=True).patch)


def upstream_reply_seeds():
    status = {"code": 403, "message": "a", "reason": "b", "details": {"name": "c", "causes": [{"field": "d"}]}}
    responses = (
        {"allowed": True, "patch": "PATCH", "patchType": "JSONPatch", "warnings": ["a"]},
        {"allowed": False, "status": status, "auditAnnotations": {"a": "b"}},
    )
    steps = [
        {"op": op, "from": "/spec/containers/0", "path": "/spec/containers/0", "value": {}}
        for op in ("add", "copy", "move", "replace", "test", "remove")
    ]
    head = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
    return [orjson.dumps([head | {"response": {"uid": "a", **each}}, steps]) for each in responses]


@on_pair
def kyverno_settings(data, arguments):
    """What `migrate` reads: a ConfigMap, of which a value that is no text stands for its JSON, and a Pod's flags."""
    if type(data) is not dict or type(arguments) is not list or data.keys() & {"args", "roles", "namespaces"}:
        return
    texts = {key: value if type(value) is str else orjson.dumps(value).decode() for key, value in data.items()}
    with suppress(InputError):
        plan_for(reviews.label_policy(), args=list(map(str, arguments)), **texts)


def kyverno_settings_seeds():
    selector = {"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "a", "operator": "NotIn", "values": ["b"]}]}
    data = {
        "resourceFilters": "[Pod,*,debug-*] [*/*,a,*]",
        "excludeUsernames": "ci, !ann",
        "webhooks": {"namespaceSelector": selector, "objectSelector": selector},
        "matchConditions": [{"name": "a", "expression": "true"}],
        "webhookAnnotations": {"a": "b"},
        "defaultRegistry": "a.example",
    }
    arguments = ["--enablePolicyException=true", "--exceptionNamespace", "a", "--webhookTimeout=10"]
    return [orjson.dumps([data, arguments])]


def helm_manifest(text):
    with suppress(ValueError):
        with_crds_kept(text, ["a"])


def helm_manifest_seeds():
    return [
        b"---\n# Source: a\nkind: CustomResourceDefinition\nmetadata:\n  name: a\n  annotations: {a: b}\n---\na: b\n"
    ]
