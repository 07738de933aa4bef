"""A `deny` that is meant for new content, and also keeps an object that has it from being deleted."""

import re
from typing import Final

from proxy.documents.fields import Field
from proxy.lang.template.placeholders import placeholders_in
from proxy.model.rule import Policy, Rule
from proxy.policy.classic.raw_rule import descriptions
from proxy.policy.lint.notebook import Notebook, Topic
from proxy.values.json import Json, dig, list_at, text_at

_CONTENT: Final = re.compile(r"request\.object\.(?!metadata\.name(?:space)?\b)")
_ABOUT_THE_WRITE: Final = re.compile(
    r"request\.(?:operation|oldObject|userInfo|roles|clusterRoles)|(?<!\.)serviceAccountName|[Dd]elet"
)
"""A rule that looks at the write or its requester, or speaks of deleting, may well mean to refuse a DELETE."""
_ADVICE: Final = "this also refuses the DELETE of an object that fails it; add operations: [CREATE, UPDATE] to match"


def check_deletes(notebook: Notebook, policy: Policy) -> None:
    refusing = {rule.name for rule in policy.rules if _may_refuse_delete(rule)}
    for index, rule in enumerate(list_at(policy.document, "spec", "rules")):
        notebook.rule = text_at(rule, "name")
        if notebook.rule in refusing and _denies_stored_content(rule) and not _may_be_meant_for_delete(rule):
            notebook.warn(Topic.DELETES, Field(None, ("spec", "rules", index, "validate", "deny")), _ADVICE)


def _may_refuse_delete(rule: Rule) -> bool:
    return rule.may_deny and any("DELETE" in each.operations and not each.subresource for each in rule.match.targets)


def _denies_stored_content(rule: Json) -> bool:
    """On a DELETE, `request.object` is the stored object only inside braces. In a variable's path it is null."""
    if any("request.object" in text_at(entry, "variable", "jmesPath") for entry in list_at(rule, "context")):
        return False
    given = dig(rule, "validate", "deny", "conditions")
    conditions = given if type(given) is list else [*list_at(given, "any"), *list_at(given, "all")]
    sides = (text_at(each, side) for each in conditions for side in ("key", "value"))
    return any(_CONTENT.search(expression) for side in sides for expression in placeholders_in(side)[1])


def _may_be_meant_for_delete(rule: Json) -> bool:
    filters = (*descriptions(rule, "match"), *descriptions(rule, "exclude"))
    return any(each.get("operations") for each in filters) or _ABOUT_THE_WRITE.search(str(rule)) is not None
