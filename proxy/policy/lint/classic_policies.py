"""The mistakes of ClusterPolicy and Policy, and of the other kinds that are written in their language."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Final

from proxy.documents.fields import Field
from proxy.documents.files import parse_yaml
from proxy.model.request import OPERATIONS
from proxy.policy.lint.foregone import check_image_pattern, check_pattern, check_pattern_texts, check_wildcard
from proxy.policy.lint.jmespath_types import literal_place
from proxy.policy.lint.kinds import KindCheck, matched
from proxy.policy.lint.notebook import Notebook, Topic, described
from proxy.policy.lint.redaction import revealed_names, warn_if_hidden
from proxy.policy.lint.request_types import IMAGES, request_of, unless_only
from proxy.policy.lint.selections import check_selection, descriptions
from proxy.policy.lint.templates import Filled, Visible, without_braces
from proxy.policy.lint.trees import check_merge_keys, check_tree, follow_pointer
from proxy.schemas.place import UNKNOWN, Place, either
from proxy.values.json import text_at

if TYPE_CHECKING:
    from proxy.policy.lint.cel_policies import CelCheck

_FETCHING: Final = ("configMap", "apiCall", "globalReference")
_ORDERS: Final = ("GreaterThan", "GreaterThanOrEquals", "LessThan", "LessThanOrEquals")
_SUCCESSORS: Final = {
    "in": "AnyIn or AllIn",
    "notin": "AnyNotIn or AllNotIn",
    "equal": "Equals",
    "notequal": "NotEquals",
    **{f"duration{name.lower()}": name for name in _ORDERS},
}
_SCALARS: Final = {"string", "enum", "integer", "number", "boolean", "quantity", "int-or-string"}
_OBJECT_PATH: Final = re.compile(r"\.?(?:object|metadata|spec|status)\.[\w.\[\]*\"/-]+")


def check_classic_document(notebook: Notebook, kinds: KindCheck, document: Field) -> None:
    spec = document["spec"]
    # An exception and a cleanup policy are each written like one rule.
    for rule in spec["rules"] or ([spec] if spec["match"] else []):
        notebook.rule = rule["name"].text()
        _RuleCheck(notebook, kinds, rule, revealed_names(document)).check()


class _RuleCheck:
    def __init__(self, notebook: Notebook, kinds: KindCheck, rule: Field, revealed: Collection[str]) -> None:
        self._notebook = notebook
        self._kinds = kinds
        self._rule = rule
        self._revealed = revealed
        selected = descriptions(rule["match"])
        places = [kinds.classic(kind, each["operations"].texts()) for each in selected for kind in each["kinds"]]
        is_any_kind = any(not each["kinds"] for each in selected) and bool(rule["match"]["any"])
        self._objects = UNKNOWN if is_any_kind else matched(places)
        self._operations = [name for each in selected for name in each["operations"].texts() or OPERATIONS]
        self._patched = self._objects

    def check(self) -> None:
        rule = self._rule
        for description in descriptions(rule["exclude"]):
            for kind in description["kinds"]:
                self._kinds.classic(kind)
        check_selection(self._notebook, self._kinds, rule)
        for verification in rule["verifyImages"]:
            for pattern in (verification["image"], *verification["imageReferences"]):
                check_image_pattern(self._notebook, pattern)
        old = unless_only("CREATE", self._operations, self._objects, "request.oldObject")
        places = {"request": request_of(self._notebook.catalog, self._objects, old)}
        places |= {} if rule["imageExtractors"] else {"images": IMAGES}
        places |= {"target": self._objects} if rule["schedule"] else {}
        visible = self._enter(rule, Visible(self._notebook, places, {}))
        self._conditions(rule["conditions"], visible)
        if rule["validate"]:
            self._validation(rule["validate"], visible)
        if rule["mutate"]:
            self._mutation(rule["mutate"], self._with_targets(rule["mutate"]["targets"], visible))
        if rule["generate"]:
            self._generation(rule["generate"], visible)
        if rule["celPreconditions"]:
            self._cel().check_expressions(rule["celPreconditions"])

    def _enter(self, holder: Field, visible: Visible) -> Visible:
        """Goes through the `context` and `preconditions` of a rule, a loop or a target."""
        for entry in holder["context"]:
            name, value = entry["name"].text(), self._entry(entry, visible)
            visible = visible.with_variable(name, value._replace(origin="") if name in self._revealed else value)
        self._conditions(holder["preconditions"], visible)
        return visible

    def _entry(self, entry: Field, visible: Visible) -> Filled:
        variable = entry["variable"]
        if not variable:
            for source in entry.mapping():
                visible.tree(Field(_without_filter(entry[source].value), entry[source].path))
            name = entry["name"].text()
            place = self._notebook.catalog.place("core.v1.ConfigMap", name) if entry["configMap"] else UNKNOWN
            return Filled(place, name if any(entry[source] for source in _FETCHING) else "")
        value, default = visible.tree(variable["value"]), visible.tree(variable["default"])
        result = value
        if variable["jmesPath"].text():
            result = visible.expression(variable["jmesPath"], value.place if variable["value"] else None)
        place = either([result.place, literal_place(variable["default"].value)])
        return Filled(place, result.origin or value.origin or default.origin)

    def _conditions(self, field: Field, visible: Visible, *, are_shown: bool = False) -> None:
        if type(field.value) is list:
            for each in field:
                self._conditions(each, visible, are_shown=are_shown)
        elif type(field.value) is dict and "operator" in field.value:
            self._condition(field, visible)
            if are_shown:
                self._message(field["message"], visible)
        elif type(field.value) is dict:
            for group in ("any", "all"):
                self._conditions(field[group], visible, are_shown=are_shown)

    def _condition(self, condition: Field, visible: Visible) -> None:
        key, value, operator = condition["key"], condition["value"], condition["operator"]
        if successor := _SUCCESSORS.get(operator.text().lower()):
            message = f"Operator {operator.value} has been deprecated and will be removed soon. Use {successor}"
            self._notebook.warn(Topic.DEPRECATED, operator, message)
        compared = visible.tree(key).place
        visible.tree(value)
        for side in value if type(value.value) is list else [value]:
            if type(side.value) is str and side.value.isalpha():
                self._notebook.compare(compared, [side.value], side)
            check_wildcard(self._notebook, side)
        is_scalar = compared.forms & _SCALARS and compared.forms <= {*_SCALARS, "literal"}
        if is_scalar and type(value.value) is list and operator.text().lower() in ("equals", "notequals"):
            message = f"{compared.label} is {described(compared)}, so it never equals a list; use AnyIn or AllNotIn"
            self._notebook.warn(Topic.FOREGONE, operator, message)
        # With no placeholder on either side, a condition gives the same answer for every request.
        if type(key.value) is str and "{{" not in f"{key.value}{value.value}":
            is_variable = re.split(r"[.\[]", key.value)[0] in visible.places
            if is_variable or _OBJECT_PATH.fullmatch(key.value):
                self._notebook.warn(Topic.BRACES, key, without_braces(key.value))

    def _message(self, message: Field, visible: Visible) -> None:
        warn_if_hidden(self._notebook, message, visible.template(message).origin)

    def _loop(self, loop: Field, visible: Visible, depth: int) -> Visible:
        listed = visible.expression(loop["list"])
        # A value that is no list is taken as a list of that one value.
        item = listed.place.item() or listed.place
        element = Filled(item if listed.place.forms <= {"items"} else either([item, listed.place]), listed.origin)
        for name in ("element", f"element{depth}"):
            visible = visible.with_variable(name, element)
        return self._enter(loop, visible)

    def _validation(self, validate: Field, visible: Visible) -> None:
        in_loops = self._checks(validate, visible, self._objects, 0)
        # The message serves every loop, so a field need exist for only one of them.
        for name in {name for each in in_loops for name in each.places} - {*visible.places}:
            having = [each for each in in_loops if name in each.places]
            origin = max(each.hidden.get(name, "") for each in having)
            visible = visible.with_variable(name, Filled(either(each.places[name] for each in having), origin))
        self._message(validate["message"], visible)
        if validate["cel"]:
            self._cel().check(validate["cel"])

    def _checks(self, holder: Field, visible: Visible, subject: Place, depth: int) -> list[Visible]:
        """Gives what is in sight in each innermost loop."""
        patterns = [holder["pattern"], *(holder["anyPattern"] if type(holder["anyPattern"].value) is list else ())]
        for pattern in patterns:
            visible.tree(pattern)
            check_tree(self._notebook, pattern, subject, writes=False)
            check_pattern_texts(self._notebook, pattern)
        check_pattern(self._notebook, holder["pattern"])
        self._conditions(holder["deny"]["conditions"], visible, are_shown=True)
        innermost = []
        for loop in holder["foreach"]:
            inside = self._loop(loop, visible, depth)
            element = inside.places["element"]
            is_subject = loop["elementScope"].flag(True) and (
                element.is_unknown or element.forms & {"fields", "values"}
            )
            innermost += self._checks(loop, inside, element if is_subject else subject, depth + 1) or [inside]
        return innermost

    def _with_targets(self, targets: Field, visible: Visible) -> Visible:
        if not targets.value:
            return visible
        self._patched = matched([self._kinds.named_object(target) for target in targets])
        visible = visible.with_variable("target", Filled(self._patched))
        for target in targets:
            for key in ("name", "namespace", "selector"):
                visible.tree(target[key])
            visible = self._enter(target, visible)
        return visible

    def _mutation(self, holder: Field, visible: Visible, depth: int = 0) -> None:
        visible.tree(holder["patchStrategicMerge"])
        check_tree(self._notebook, holder["patchStrategicMerge"], self._patched, writes=True)
        check_merge_keys(self._notebook, holder["patchStrategicMerge"], self._patched)
        if holder["patchesJson6902"]:
            self._json_patch(holder["patchesJson6902"], visible.template(holder["patchesJson6902"]).outline)
        for loop in holder["foreach"]:
            self._mutation(loop, self._loop(loop, visible, depth), depth + 1)

    def _json_patch(self, field: Field, outline: str) -> None:
        operations = None
        with suppress(ValueError):
            operations = parse_yaml(outline)
        for index, operation in enumerate(operations if type(operations) is list else ()):
            at = Field(operation, (*field.path, index))
            if type(operation) is dict:
                follow_pointer(self._notebook, text_at(operation, "from"), self._patched, at["from"])
                place = follow_pointer(self._notebook, text_at(operation, "path"), self._patched, at["path"])
                # A lenient `add` appends one item to a list.
                is_item = type(operation.get("value")) is not list
                check_tree(self._notebook, at["value"], (is_item and place.item()) or place, writes=True)

    def _generation(self, holder: Field, visible: Visible) -> None:
        made = self._kinds.named_object(holder)
        for key in ("name", "namespace", "data", "clone"):
            visible.tree(holder[key])
        check_tree(self._notebook, holder["data"], made, writes=True)
        for loop in holder["foreach"]:
            self._generation(loop, self._loop(loop, visible, 0))

    def _cel(self) -> "CelCheck":
        from proxy.policy.lint.cel_policies import CelCheck  # Checking a classic policy need not import CEL.

        return CelCheck(self._notebook, self._objects, self._operations, self._revealed)


def _without_filter(source: object) -> object:
    """A lookup's `jmesPath` is about its reply, and is no template."""
    return {**source, "jmesPath": None} if type(source) is dict else source
