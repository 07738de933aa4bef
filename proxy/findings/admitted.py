"""A violation that only admission could see, as `serve` hands it to `scan`.

It travels in an Event in our own namespace, where no tenant can forge or read it, and is then kept in the object's
report, sealed.
"""

from collections.abc import Iterable
from typing import Final, NamedTuple

import orjson

from proxy.model.request import Shape
from proxy.model.rule import Phase, Rule
from proxy.policy.scan_facts import scan_facts
from proxy.values.json import Json

REASON: Final = "AuditFinding"
ANNOTATION: Final = "admission-proxy/admitted"
LABEL: Final = "admission-proxy/finding-for"
MOST_FINDINGS: Final = 50
"""For one object, which keeps the annotation far below the API server's limit."""


class AdmittedFinding(NamedTuple):
    policy_kind: str
    policy: str
    rule: str
    operation: str
    policy_digest: str = ""
    result: str = ""
    message: str = ""
    user: str = ""
    """Empty unless the policy reads the requester."""
    groups: str = ""
    """One a line."""
    replaced_version: str = ""
    """The resourceVersion that an update replaced. While the object still has it, the update was not stored."""

    @property
    def rule_key(self) -> tuple[str, str, str]:
        return self.policy_kind, self.policy, self.rule


def is_seen_only_at_admission(rule: Rule, shape: Shape, has_run: bool = False) -> bool:
    """Whether a scan may miss what the rule finds in a write of this shape. `has_run` says that it ran for one."""
    facts = scan_facts(rule.policy)
    if not (facts.reported and rule.policy.admission and rule.phase is Phase.VALIDATE):
        return False
    if not facts.scanned or facts.reads_requester:
        return True
    return not ((has_run and shape.operation == "CREATE") or rule.match.covers(shape._replace(operation="CREATE")))


def encode_admitted(findings: Iterable[AdmittedFinding]) -> str:
    return orjson.dumps([{key: value for key, value in each._asdict().items() if value} for each in findings]).decode()


def decode_admitted(text: Json) -> tuple[AdmittedFinding, ...]:
    """Nothing for a text that we did not write."""
    try:
        found = tuple(AdmittedFinding(**{"rule": "", **each}) for each in orjson.loads(text)[:MOST_FINDINGS])
    except (ValueError, TypeError, KeyError):
        return ()
    return found if all(type(part) is str for each in found for part in each) else ()
