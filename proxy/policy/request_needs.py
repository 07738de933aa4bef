"""What a rule needs of a request that a stored object cannot tell: the requester, or the old object.

It goes by the words in the rule's expressions, since a path can be put together at run time.
"""

import re
from collections.abc import Iterator
from typing import Final

from proxy.values.json import Json, dig, list_at

_REQUESTER: Final = re.compile(r"""\brequest(?:\.[?"]?|\[\??['"])(?:userInfo|roles|clusterRoles)\b""")
_ACCOUNT: Final = re.compile(r"""(?<![\w./"'-])serviceAccountName(?:space)?\b""")
_AUTHORIZER: Final = re.compile(r"(?<![\w.])authorizer\s*\.")
_EVERY_MEMBER: Final = re.compile(r"""(?<![\w.'"-])(?:request\s*[.|]\s*\*|(?:values|items)\(\s*request\s*[,)])""")
_ANY_MEMBER: Final = re.compile(r"""(?<![\w.'"-])request\s*(?:\.\s*[{\[]|\|(?!\|))""")
_REQUESTERS_MEMBER: Final = re.compile(r"(?<![\w.])(?:userInfo|roles|clusterRoles)\b")
_OLD_OBJECT: Final = re.compile(r"\boldObject\b")
_CLOCK: Final = re.compile(r"\b(?:time_now(?:_utc)?|time_since|now)\s*\(")


def reads_clock(written: Json) -> bool:
    return any(_CLOCK.search(text) for _, text in _texts(written))


def reads_old_object(written: Json) -> bool:
    return any(_OLD_OBJECT.search(text) for _, text in _texts(written))


def selects_by_requester(rule: Json) -> bool:
    groups = (dig(rule, "match"), dig(rule, "exclude"))
    filters = (each for group in groups for each in (group, *list_at(group, "any"), *list_at(group, "all")))
    return any(dig(each, key) for each in filters for key in ("subjects", "roles", "clusterRoles"))


def reads_requester(written: Json) -> bool:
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
            if any(map(_picks_requester, [text] if key in ("jmesPath", "list") else placeholders)):
                return True
    return False


def _picks_requester(query: str) -> bool:
    """JMESPath also gets there by `request.*`, `request.{who: userInfo}` and `request | userInfo`."""
    return bool(_EVERY_MEMBER.search(query) or (_ANY_MEMBER.search(query) and _REQUESTERS_MEMBER.search(query)))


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
