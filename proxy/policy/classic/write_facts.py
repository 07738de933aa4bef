"""The facts of a classic rule that generates, or that mutates targets."""

from hashlib import blake2b

from proxy.documents.fields import Field
from proxy.model.writes import WriteFacts
from proxy.policy.classic.edits import destination_of
from proxy.policy.classic.raw_rule import descriptions
from proxy.policy.request_needs import selects_by_requester
from proxy.policy.writes.rule import with_request_needs
from proxy.values.json import Json, dig, list_at


def read_write_facts(rule: Field, spec: Field) -> WriteFacts:
    """A rule's own flag wins over the policy's. The kinds come from its body, as that compiles."""
    generate = rule["generate"]
    if generate.value:
        existing = generate["generateExisting"].flag(
            spec["generateExisting"].flag() or spec["generateExistingOnPolicyUpdate"].flag()
        )
    else:
        existing = rule["mutate"]["mutateExistingOnPolicyUpdate"].flag(spec["mutateExistingOnPolicyUpdate"].flag())
    synchronize = generate["synchronize"].flag()
    facts = WriteFacts(
        destination=blake2b(destination_of(rule.value), digest_size=8).hexdigest(),
        synchronize=synchronize,
        on_requests=spec["admission"].flag(True),
        on_existing=existing,
        orphans=generate["orphanDownstreamOnPolicyDelete"].flag(_clones(generate.value)),
        follows_trigger=synchronize and not any(each.get("operations") for each in descriptions(rule.value, "match")),
        skips_own_writes=rule["skipBackgroundRequests"].flag(True),
        server_side_apply=spec["useServerSideApply"].flag(),
        needs_requester=selects_by_requester(rule.value),
    )
    return with_request_needs(facts, [rule.value, spec["webhookConfiguration"].value])


def _clones(generate: Json) -> bool:
    """Copies outlive their rule before Kyverno 1.19 and not since. Unless the rule says, we take the safer reading."""
    return any(dig(each, key) for each in (generate, *list_at(generate, "foreach")) for key in ("clone", "cloneList"))
