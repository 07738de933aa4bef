"""The expressions of one rule: what they can name, and how they become functions."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Final, NamedTuple

from proxy.documents.fields import Fault, Field, dotted
from proxy.lang.cel.checker import Binder, Declarations
from proxy.lang.cel.compiler import Variable, check_expression
from proxy.lang.cel.doubles import with_doubles
from proxy.lang.cel.emitter import generate
from proxy.lang.cel.errors import CompileError, Unsupported
from proxy.lang.cel.library.export import to_json
from proxy.lang.cel.overloads import Overload
from proxy.lang.cel.tree import CelNode, Op
from proxy.lang.cel.values import Value, name_of
from proxy.lang.template.placeholders import shown
from proxy.model.errors import EvaluationError
from proxy.model.lookup import NamespaceRead
from proxy.model.scope import Reader, Scope
from proxy.policy.cel.library.registry import CLIENTS, lookup_functions
from proxy.policy.cel.patches import PATCH_FUNCTIONS
from proxy.policy.environment import Environment
from proxy.values.json import EMPTY, Json, list_at

Rewrite = Callable[[str], str]
"""What autogen does to the text of an expression."""

_MOST_OPERATIONS: Final = 20_000
_EARLY_OPERATIONS: Final = 500

_IMAGE_POLICY: Final = "only an ImageValidatingPolicy has it"
_UNSUPPORTED: Final = {
    "imagedata": "it is now called image.GetMetadata",
    "verifyImageSignatures": _IMAGE_POLICY,
    "verifyAttestationSignatures": _IMAGE_POLICY,
    "extractPayload": _IMAGE_POLICY,
    "getImageData": _IMAGE_POLICY,
    "generator": "only a GeneratingPolicy generates objects",
    "proto.getExt": "there are no protobuf messages",
    "proto.hasExt": "there are no protobuf messages",
}


def _namespace_object(scope: Scope) -> Json:
    namespace = scope.request.shape.namespace
    return scope.fetch(NamespaceRead(namespace), "namespaceObject") if namespace else None


def _exceptions(scope: Scope) -> Json:
    return {
        name: [item for spec in scope.run.exceptions for item in list_at(spec, field)]
        for name, field in (("allowedImages", "images"), ("allowedValues", "allowedValues"))
    }


_NAMES: Final = {
    "object": CelNode(Op.OBJECT, object),
    "oldObject": CelNode(Op.READ, object, lambda scope: scope.request_value.get("oldObject")),
    "request": CelNode(Op.READ, object, attrgetter("request_value")),
    "request.userInfo": CelNode(Op.READ, object, lambda scope: scope.request_value.get("userInfo") or {}),
    "namespaceObject": CelNode(Op.READ, object, _namespace_object),
    "exceptions": CelNode(Op.READ, dict, _exceptions),
    **CLIENTS,
}
PAYLOAD_NAMES: Final = {
    "object": Variable(CelNode(Op.READ, object, lambda scope: with_doubles(scope, scope.object))).reference()
}
"""For `evaluation.mode: JSON`."""


class Expression(NamedTuple):
    """Checked at load. Its code is generated only when a request first needs the rule."""

    text: str
    label: str
    node: CelNode
    explain: bool
    late: bool
    """Whether its code is generated within a run, where other requests get their turns, and not before the first."""

    def reader(self, *, boolean: bool = False, inline: Collection[object] | None = None) -> Reader:
        """`inline` is for a rule that does not change the object. An explanation shows each variable all the same."""
        make = partial(generate, self.node, boolean=boolean, inline=None if self.explain else inline)
        read = _made_on_first_use(make) if self.late else make()
        if self.explain:
            return partial(_explained, read, f"{self.label}: {' '.join(self.text.split())}")
        # A call's arguments are judged by the marks of their own expression, not of those that ran before it.
        return partial(_apart, read) if self.node.fetches else read


class Expressions:
    def __init__(
        self,
        env: Environment,
        names: Mapping[str, CelNode] = EMPTY,
        *,
        objects: bool = False,
        functions: Mapping[str, Sequence[Overload] | Binder] = EMPTY,
    ) -> None:
        self.env = env
        self._functions = functions
        self._unsupported = {name: why for name, why in _UNSUPPORTED.items() if name not in functions}
        self._names = {**_NAMES, **names}
        self._objects = objects
        self._operations = 0

    def declare_variables(self, variables: Field, rewrite: Rewrite = str) -> None:
        """Each sees those before it."""
        for entry in variables:
            name = entry.only("name", "expression")["name"].required().text()
            if not (name.isascii() and name.replace("-", "_").isidentifier()):
                raise entry["name"].error(f'"{name}" is not a CEL identifier')
            if f"variables.{name}" in self._names:
                raise entry["name"].error(f'two variables are named "{name}"')
            expression = self.check(entry["expression"], rewrite=rewrite, entry=name)
            variable = Variable(expression.node, partial(self._variable_reader, name))
            self._names[f"variables.{name}"] = variable.reference()

    def _variable_reader(self, name: str, node: CelNode) -> Reader:
        read = generate(node)
        if self.env.access.reveals(name):
            read = partial(_revealing, read)
        return partial(_explained, read, f"variables.{name}") if self.env.options.explain else read

    def check(self, field: Field, *kinds: type, rewrite: Rewrite = str, entry: str = "") -> Expression:
        """`kinds` are the types that its result may have. `entry` names its lookups in errors and annotations."""
        text = rewrite(field.required().text())
        functions = {**lookup_functions(self.env, field, entry), **PATCH_FUNCTIONS, **self._functions}
        try:
            node = check_expression(text, Declarations(self._names, functions, self._unsupported, self._objects))
        except CompileError as error:
            near = error.excerpt(text)[1].strip()
            message = f"{error.place(text)}: {error.message}" + (f" (at `{near}`)" if near else "")
            raise field.error(message, Fault.UNSUPPORTED if isinstance(error, Unsupported) else Fault.INVALID) from None
        if kinds and node.kind not in (*kinds, object):
            raise field.error(f"the expression must give {' or '.join(map(name_of, kinds))}, not {name_of(node.kind)}")
        self._operations += node.size
        if self._operations > _MOST_OPERATIONS:
            raise field.error(f"the rule's expressions have more than {_MOST_OPERATIONS} operations in all")
        if node.fetches and ("etMetadata" in text or "getImageData" in text):
            from proxy.policy.cel.library.image_data import narrow_metadata_calls

            narrow_metadata_calls(node)
        if _reads_namespace(node):
            self.env.recorder.note_namespace_read(field.path)
        last_list = max((index for index, step in enumerate(field.path) if type(step) is int), default=2)
        label = dotted(field.path[last_list - 1 : last_list + 1])
        return Expression(text, label, node, self.env.options.explain, late=self._operations > _EARLY_OPERATIONS)


def _reads_namespace(tree: CelNode) -> bool:
    nodes = [tree]
    for node in nodes:
        nodes += node.parts
    return _NAMES["namespaceObject"] in nodes


def _made_on_first_use(make: Callable[[], Reader]) -> Reader:
    made: list[Reader] = []

    def read(scope: Scope) -> Value:
        if not made:
            made.append(make())
            scope.check()
        return made[0](scope)

    return read


def _apart(read: Reader, scope: Scope) -> Value:
    value, _ = scope.traced(read)
    return value


def _revealing(read: Reader, scope: Scope) -> Value:
    value, _ = scope.traced(read, reveal=True, reveal_error=True)
    return value


def _explained(read: Reader, label: str, scope: Scope) -> Value:
    try:
        value, marks = scope.traced(read)
    except EvaluationError as error:
        scope.trace.append(f"{label} fails: {error.kind}")
        raise
    scope.trace.append(f"{label} is {shown(to_json(scope, value, for_display=True), marks)}")
    return value
