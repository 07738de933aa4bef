import gzip
import json

import pytest

from proxy.impact import log_lines
from proxy.impact.old_objects import OldObjects, StorageKey
from tests.support.audit_events import ALICE, event, lines
from tests.support.offline import pod, policy, says, sets_label
from tests.unit.impact.makers import TEAM, cel, denies_if, deployment, thing, with_metadata

BAD, GOOD = pod("bad", "shop"), pod("good", "shop", team="a")
LOG = lines(event("create", BAD), event("create", GOOD), event("get", BAD))
DENIED = {"code": 400, "message": 'admission webhook "validate.example" denied the request: no'}


def version(value, number, **fields):
    return with_metadata(value, **{"uid": "u", "resourceVersion": str(number), **fields})


@pytest.mark.parametrize(
    "saved",
    [
        LOG,
        gzip.compress(LOG),
        gzip.compress(LOG[:100]) + gzip.compress(LOG[100:]),
        b"\xef\xbb\xbf" + LOG.replace(b"\n", b"\r\n\r\n"),
        LOG.decode().encode("utf-16"),
        gzip.compress(LOG.decode().encode("utf-16")),
        LOG.rstrip(),
    ],
    ids=["plain", "gzip", "joined gzip", "BOM and CRLF", "UTF-16", "gzipped UTF-16", "no last newline"],
)
def test_a_log_as_it_is_saved(impact, saved):
    found = impact([TEAM], log=saved)
    assert (found.totals, found["damagedLines"]) == ({"newly refused": 1, "unchanged": 1}, 0)
    assert found.of("newly refused", "user") == ["alice"]


def gke(native):
    payload = {
        "methodName": "io.k8s.core.v1.pods.create",
        "resourceName": "core/v1/namespaces/shop/pods/bad",
        "authenticationInfo": {"principalEmail": "alice"},
        "request": {"@type": "core.k8s.io/v1.Pod", **native["requestObject"]},
        "response": {"@type": "core.k8s.io/v1.Pod", **native["responseObject"]},
        "status": {},
    }
    return {"protoPayload": payload, "timestamp": "2026-03-01T12:00:00.123456789Z"}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda native: {"kind": "EventList", "items": [native]},
        lambda native: {"timestamp": 1, "message": json.dumps(native)},
        lambda native: {"records": [{"properties": {"log": json.dumps(native)}}]},
        lambda native: {
            key[0].upper() + key[1:]: json.dumps(part) if type(part) is dict else part for key, part in native.items()
        },
        gke,
    ],
    ids=["webhook backend", "EKS", "AKS", "AKS table", "GKE"],
)
def test_the_wrappings_of_providers(impact, wrap):
    (finding,) = impact([TEAM], log=[wrap(event("create", BAD))])["findings"]
    assert [finding[key] for key in ("result", "namespace", "name", "user")] == [
        "newly refused",
        "shop",
        "bad",
        "alice",
    ]


def test_gke_knows_the_user_and_not_the_groups(impact):
    log = [gke(event("create", BAD))]
    assert impact([cel("request.userInfo.username != 'alice'")], log=log).totals == {"newly refused": 1}
    assert impact([cel("'admins' in request.userInfo.groups")], log=log).totals == {"cannot tell": 1}


def test_damaged_lines_are_named_and_the_rest_is_read(impact, monkeypatch):
    monkeypatch.setattr(log_lines, "LONGEST_LINE", 2000)
    odd = lines({"verb": "create", "objectRef": 3}, event("create", GOOD, user=[], responseObject={"metadata": 1}))
    found = impact([TEAM], log=b'{"MARKER\n[1]\n\xff\xfe\n' + b"x" * 5000 + b"\n" + odd + LOG)
    assert (found["damagedLines"], found.of("newly refused")) == (4, ["bad"])
    assert [note.split("audit.log:")[1][0] for note in found["notes"][1:]] == ["1", "2", "3", "4"]
    assert "MARKER" not in str(found)


def test_a_cut_archive_keeps_what_came_before(impact):
    found = impact([TEAM], log=gzip.compress(LOG * 50)[:-12])
    assert found["totals"]["newly refused"] > 40
    assert "cut off" in found["notes"][-1]


@pytest.mark.parametrize("log", [b"", json.dumps([event("create", BAD)], indent=1).encode()])
def test_a_log_without_events_is_an_error(impact, log):
    done = impact([TEAM], log=log, output="text")
    assert done.status == 1 and "no audit event" in done.err


def test_what_admission_did_not_decide_is_left_out(impact):
    log = [
        event("create", BAD, query="?dryRun=All"),
        event("create", BAD, code=409),
        event("create", BAD, stage="RequestReceived"),
        event("create", BAD, user={"username": "system:node:a", "groups": ["system:nodes"]}),
    ]
    found = impact([TEAM], log=log)
    assert found.totals == {}
    assert found["notes"] == ["dry runs that were left out: 1", "failed writes that were left out: 1"]


def test_a_denied_request_can_be_newly_admitted_and_not_newly_refused(impact):
    log = [event("create", BAD, code=400, responseStatus=DENIED)]
    assert impact([cel("true")], baseline=[TEAM], log=log).totals == {"newly admitted": 1}
    assert impact([TEAM], log=log).totals == {"still refused": 1}


def test_without_a_body_only_rules_that_read_it_are_in_doubt(impact):
    log = [event("create", BAD, level="Metadata")]
    for reader in (TEAM, cel("has(object.spec)"), policy("label", sets_label("set", a="b"))):
        assert impact([reader], log=log).of("cannot tell", "message") == ["it reads the object, which is not known"]
    assert impact([cel("request.userInfo.username != 'alice'")], log=log).of("newly refused") == ["bad"]
    widget = [event("create", thing("Widget", "w", api_version="example.com/v1"), level="Metadata")]
    assert impact([policy("p", says("no", "Widget"))], log=widget).of("newly refused", "kind") == ["Widget"]


def test_the_old_object_comes_from_an_earlier_response(impact):
    frozen = cel("object.metadata.labels == oldObject.metadata.labels", operations=["UPDATE"])
    first, changed = version(GOOD, 1, generation=1), version(GOOD, 2, labels={}, generation=2)
    patch = event("patch", changed)
    assert impact([frozen], log=[patch]).of("cannot tell", "message") == ["it reads the old object, which is not known"]
    for earlier in ("create", "get"):
        assert impact([frozen], log=[event(earlier, first), patch]).totals == {"newly refused": 1}
    unknown = (
        [event("create", version(GOOD, 1, uid="another")), patch],
        [event("create", first), event("patch", version(changed, 3, generation=3))],
        [event("create", first), event("patch", first, level="Metadata"), patch],
    )
    for log in unknown:
        assert set(impact([frozen], log=log).totals) == {"cannot tell"}


def test_an_existing_violation_is_excused_only_if_the_old_object_shows_it(impact):
    update = event("update", version(BAD, 2))
    assert impact([TEAM], log=[event("get", version(BAD, 1)), update]).totals == {"unchanged": 1}
    assert impact([TEAM], log=[update]).totals == {"cannot tell": 1}
    assert impact([TEAM], log=[event("update", GOOD)]).totals == {"unchanged": 1}
    assert impact([TEAM], log=[event("patch", BAD, code=201)]).totals == {"newly refused": 1}


def test_deletions(impact):
    keeps = cel("!has(oldObject.metadata.labels.team)", operations=["DELETE"])
    status = {"apiVersion": "v1", "kind": "Status"}
    assert impact([keeps], log=[event("delete", GOOD, responseObject=status)]).totals == {"cannot tell": 1}
    listed = {"kind": "PodList", "items": [{"metadata": each["metadata"]} for each in (GOOD, BAD)]}
    found = impact([keeps], log=[event("deletecollection", with_metadata(BAD, name=None), responseObject=listed)])
    assert (found.of("newly refused"), found["judged"]) == (["good"], 2)


def test_exec_and_impersonation(impact):
    no_shell = denies_if("{{ request.userInfo.username }} {{ request.object.command[0] }}", "bob sh", "Pod/exec")
    logged = event("get", BAD, code=101, level="Metadata", subresource="exec", query="?command=sh&tty=true")
    found = impact([no_shell], log=[logged, logged | {"impersonatedUser": {**ALICE, "username": "bob"}}])
    assert (found.of("newly refused"), found["totals"]["unchanged"]) == (["bad"], 1)


def test_the_response_is_validated_unless_it_has_a_patch_that_will_end(impact):
    log = [event("create", BAD, responseObject=with_metadata(BAD, labels={"team": "a"}))]
    assert impact([TEAM], log=log).totals == {"unchanged": 1}
    label = policy("label", sets_label("set", team="a"))
    assert impact([TEAM], baseline=[TEAM, label], log=log).totals == {"newly refused": 1}


def test_the_clock_is_that_of_the_event(impact):
    assert impact([denies_if("{{ time_now_utc() }}", "2026-03-01T12:00:00Z")], log=LOG).totals == {"newly refused": 2}


def test_the_control_planes_writes_of_status_raise_no_doubt(impact):
    written = event("patch", BAD, subresource="status")
    assert impact([TEAM], log=[written]).totals == {"cannot tell": 1}
    assert impact([TEAM], log=[written | {"user": {**ALICE, "username": "system:kube-scheduler"}}]).totals == {
        "unchanged": 1
    }


def with_each_part_replaced(value, junk):
    yield junk
    for key in value if type(value) is dict else ():
        yield from ({**value, key: part} for part in with_each_part_replaced(value[key], junk))


def test_no_value_in_any_field_ends_the_run(impact, tmp_path):
    web = deployment("web")
    sound = [event(verb, web) for verb in ("create", "get", "patch", "deletecollection")]
    sound += [event("get", BAD, subresource="exec"), gke(event("create", BAD))]
    log = [odd for each in sound for junk in (None, 7, "?[", [[]], {}) for odd in with_each_part_replaced(each, junk)]
    found = impact([TEAM, policy("all", says("no", "*"))], "--draft-exceptions", tmp_path / "drafts.yaml", log=log)
    assert found["totals"]["newly refused"] > 100


def test_old_objects_are_bounded():
    old = OldObjects(most_bytes=5000)
    keys = [StorageKey("", "pods", "shop", str(number)) for number in range(100)]
    for key in keys:
        old.keep(key, BAD)
    assert (old.before(keys[0], None), old.before(keys[-1], None)) == (None, BAD)
