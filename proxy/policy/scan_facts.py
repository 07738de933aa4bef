"""Whether a policy can judge stored objects, which do not say who wrote them or what they were before.

It goes by the words in a policy's expressions, since a path can be put together at run time. Only scans and reports
ask, so it is worked out on first use.
"""

import hashlib
import re
from collections.abc import Iterator
from typing import Final

import orjson

from proxy.model.facts import ScanFacts
from proxy.model.rule import Policy, PolicyException
from proxy.policy.kind_registry import CLASSIC_POLICY_KINDS
from proxy.policy.meaning import NO_REPORTS_LABEL
from proxy.values.json import Json, dig, list_at, map_at, text_at

_REQUESTER: Final = re.compile(r"""\brequest(?:\.[?"]?|\[\??['"])(?:userInfo|roles|clusterRoles)\b""")
_ACCOUNT: Final = re.compile(r"""(?<![\w./"'-])serviceAccountName(?:space)?\b""")
_AUTHORIZER: Final = re.compile(r"(?<![\w.])authorizer\s*\.")
_OLD_OBJECT: Final = re.compile(r"\boldObject\b")
_MATCH_CONDITIONS: Final = ("matchConditions", "webhookConfiguration")


def scan_facts(policy: Policy) -> ScanFacts:
    if policy.scan_facts is None:
        policy.scan_facts = _read(policy)
    return policy.scan_facts


def counts_in_scans(exception: PolicyException) -> bool:
    spec = map_at(exception.document, "spec")
    return spec.get("background") is not False and not _selects_by_requester(spec)


def _read(policy: Policy) -> ScanFacts:
    spec = map_at(policy.document, "spec")
    if policy.kind in CLASSIC_POLICY_KINDS:
        rules = {text_at(rule, "name"): rule for rule in list_at(spec, "rules")}
        is_wanted = spec.get("background") is not False
    else:
        rules = {"": {key: part for key, part in spec.items() if key not in _MATCH_CONDITIONS}}
        is_wanted = dig(spec, "evaluation", "background", "enabled") is not False
    conditions = {key: spec.get(key) for key in _MATCH_CONDITIONS}
    needs_requester = any(_selects_by_requester(rule) or _reads_requester(rule) for rule in rules.values())
    return ScanFacts(
        reported=NO_REPORTS_LABEL not in map_at(policy.document, "metadata", "labels"),
        # A match condition usually leaves a few users out, so the rule still holds for an object with no known writer.
        scanned=is_wanted and not needs_requester,
        reads_requester=needs_requester or _reads_requester(conditions),
        comparing_rules=frozenset(
            name
            for name, rule in rules.items()
            if any(_OLD_OBJECT.search(text) for _, text in _texts([rule, conditions]))
        ),
        digest=_digest(spec),
    )


def _digest(spec: Json) -> str:
    try:
        text = orjson.dumps(spec, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:  # A file can hold an integer of any size.
        text = ascii(spec).encode()
    return hashlib.sha256(text).hexdigest()[:16]


def _selects_by_requester(rule: Json) -> bool:
    groups = (dig(rule, "match"), dig(rule, "exclude"))
    filters = (each for group in groups for each in (group, *list_at(group, "any"), *list_at(group, "all")))
    return any(dig(each, key) for each in filters for key in ("subjects", "roles", "clusterRoles"))


def _reads_requester(written: Json) -> bool:
    """`serviceAccountName` is a field of Pods too, so it counts only where it is a variable."""
    for key, text in _texts(written):
        placeholders = [part.partition("}}")[0] for part in text.split("{{")[1:]]
        if key in ("expression", "messageExpression", "valueExpression"):
            if _REQUESTER.search(text) or _AUTHORIZER.search(text):
                return True
        elif key in ("jmesPath", "list") or placeholders:
            if _REQUESTER.search(text) or any(map(_ACCOUNT.search, placeholders)):
                return True
            if key == "jmesPath" and _ACCOUNT.fullmatch(text.strip()):
                return True
    return False


def _texts(written: Json) -> Iterator[tuple[str, str]]:
    """Each string with the key that it stands under. A key is a string too."""
    left: list[tuple[str, Json]] = [("", written)]
    while left:
        key, value = left.pop()
        if type(value) is str:
            yield key, value
        elif type(value) is list:
            left += ((key, item) for item in value)
        elif type(value) is dict:
            left += (*value.items(), *(("", name) for name in value))
