"""`globalContext.Get` gives null for an entry that does not exist, and for nothing else."""

import pytest

from tests.support import cel, reviews
from tests.support.lookup_rig import deny_when, recording_server, rig_for
from tests.support.offline import command, counts, pod, write


def entry(url):
    spec = {"apiCall": {"service": {"url": url}}}
    return {"apiVersion": "kyverno.io/v2alpha1", "kind": "GlobalContextEntry", "metadata": {"name": "g"}, "spec": spec}


@pytest.mark.parametrize("arguments", ["'absent'", "'absent', 'projection'"])
def test_an_absent_entry_is_null(tmp_path, arguments):
    policy = write(tmp_path / "policy.yaml", cel.validating(f"globalContext.Get({arguments}) == null"))
    assert command("apply", policy, "-r", write(tmp_path / "pod.yaml", pod("a"))).last_line == counts(passed=1)


@pytest.mark.parametrize(
    ("arguments", "status", "allowed"),
    [("'absent'", 200, True), ("'g'", 404, False), ("'g'", 500, False), ("'g', 'absent'", 200, False)],
)
async def test_an_entry_that_cannot_be_read_is_an_error(arguments, status, allowed):
    with recording_server(lambda _: (status, {})) as service:
        async with rig_for(allow_egress=(service.url,)) as rig:
            rig.use(entry(service.url), cel.validating(f"[globalContext.Get({arguments})].size() == 1"))
            assert (await rig.decide(reviews.pod("web"))).allowed is allowed


async def test_a_classic_reference_to_an_absent_entry_is_an_error():
    context = [{"name": "names", "globalReference": {"name": "absent"}}]
    async with rig_for() as rig:
        rig.use(reviews.policy(context=context, validate=deny_when("{{ names || 'a' }}", "Equals", "b")))
        assert not (await rig.decide(reviews.pod("web"))).allowed
