"""What a generated object says about where it comes from: labels for people, and a signed annotation for us."""

import re
from hmac import compare_digest
from time import time
from typing import Final, NamedTuple

import orjson

from proxy.model.writes import ORIGIN_LABEL_PREFIX
from proxy.reconcile.ledger import Firing, RuleRecord, WriteLedger
from proxy.reconcile.objects import OWNER_ANNOTATION, Locator, annotations_of, created_at, labels_of, uid_of
from proxy.values.json import Json

POLICY_LABEL: Final = f"{ORIGIN_LABEL_PREFIX}policy-name"
RULE_LABEL: Final = f"{ORIGIN_LABEL_PREFIX}rule-name"
TRIGGER_LABEL: Final = f"{ORIGIN_LABEL_PREFIX}trigger-uid"
_MANAGED_BY: Final = "app.kubernetes.io/managed-by"
_CLOCK_SKEW: Final = 120


class Proof(NamedTuple):
    firing: Firing
    epoch: str
    """Its rule's, if the object is synchronized."""
    ancestry: tuple[str, ...]
    """A digest of each rule in the chain of triggers that led to the object."""
    source: Locator | None = None


def sign_proof(ledger: WriteLedger, proof: Proof, location: Locator, uid: str = "") -> str:
    """An object that is yet to be made has no uid, so its proof holds for one that is made there at about this time."""
    claims = [proof.firing.encode(), proof.epoch, proof.ancestry, proof.source and [*proof.source], uid or int(time())]
    return orjson.dumps([*claims, ledger.digest("owner", [*location], claims)]).decode()


def proof_of(ledger: WriteLedger, item: Json) -> Proof | None:
    """None unless we signed it, for this very object."""
    try:
        *claims, signature = orjson.loads(annotations_of(item)[OWNER_ANNOTATION])
        if not compare_digest(signature, ledger.digest("owner", [*Locator.of(item)], claims)):
            return None
    except (KeyError, TypeError, ValueError):
        return None
    firing, epoch, ancestry, source, binding = claims
    holds = binding == uid_of(item) if type(binding) is str else abs(created_at(item) - binding) <= _CLOCK_SKEW
    return Proof(Firing.decode(firing), epoch, tuple(ancestry), Locator(*source) if source else None) if holds else None


def label_value(text: str) -> str:
    return re.sub(r"[^-_.A-Za-z0-9]", "-", text)[:63].strip("-_.")


def is_origin_label(key: str) -> bool:
    return key.startswith(ORIGIN_LABEL_PREFIX) or key == _MANAGED_BY


def origin_labels(rule: RuleRecord, trigger: Json, source: Json) -> dict[str, str]:
    """Kyverno's, so that selectors and a way back to it keep working. `source` is an object's head, or None."""
    named = {"policy-name": rule.policy, "policy-namespace": rule.namespace}
    named |= {"rule-name": rule.name} if rule.name else {"trigger-name": Locator.of(trigger).name}
    for role, item in (("trigger", trigger), ("source", source)):
        if item is not None:
            location, version = Locator.of(item), item["apiVersion"].rpartition("/")[2]
            parts = {"group": location.group, "version": version, "kind": location.kind}
            parts |= {"namespace": location.namespace, "uid": uid_of(item)}
            named |= {f"{role}-{part}": text for part, text in parts.items()}
    return {_MANAGED_BY: "kyverno"} | {ORIGIN_LABEL_PREFIX + key: label_value(text) for key, text in named.items()}


def labels_name(item: Json, rule: RuleRecord) -> bool:
    """Whether it claims to be the policy's. Anyone who can write the object can claim that."""
    labels = labels_of(item)
    namespace = labels.get(f"{ORIGIN_LABEL_PREFIX}policy-namespace", rule.namespace)
    return labels.get(POLICY_LABEL) == label_value(rule.policy) and namespace == rule.namespace
