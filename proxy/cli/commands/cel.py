"""`admission-proxy cel`: try a CEL expression."""

import argparse
import sys
from typing import Final

from proxy.cli.expression_io import expression_scope, print_result, read_input, read_text
from proxy.cli.output.printable import printable
from proxy.documents.files import InputError
from proxy.lang.cel.checker import Declarations
from proxy.lang.cel.compiler import check_expression
from proxy.lang.cel.emitter import generate
from proxy.lang.cel.errors import CompileError, Undeclared
from proxy.lang.cel.library.export import to_json
from proxy.lang.cel.tree import CelNode, Op
from proxy.model.errors import Abort, EvaluationError
from proxy.model.scope import Scope
from proxy.policy.cel.patches import PATCH_FUNCTIONS
from proxy.values.go.format import go_json
from proxy.values.json import Json, dig, map_at

_NO_LOOKUPS: Final = dict.fromkeys(
    ("resource", "http", "globalContext", "authorizer"), "this command makes no lookups; use a policy with apply"
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example: admission-proxy cel -i pod.yaml 'object.spec.containers.map(c, c.image)'"
    add = parser.add_argument
    add("expressions", nargs="*", metavar="EXPRESSION", help="with none, one is read from standard input")
    add("-i", "--input", metavar="FILE", help="JSON or YAML for `object`, or an AdmissionReview; default: stdin")
    add("--old-object", metavar="FILE", help="JSON or YAML for `oldObject`")
    add("--params", metavar="FILE", help="JSON or YAML for `params`")
    add("--namespace-object", metavar="FILE", help="JSON or YAML for `namespaceObject`")
    add("-q", "--query", metavar="FILE", action="append", default=[], help="read an expression from a file (repeats)")
    add("-c", "--compact", action="store_true", help="print JSON on one line")
    add("-u", "--unquoted", action="store_true", help="print a string result without quotes")


class _Variables:
    """Standard input is read only if an expression needs it."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._path = arguments.input
        self._request: Json = None if self._path is None else self._read()
        files = {
            "oldObject": arguments.old_object,
            "params": arguments.params,
            "namespaceObject": arguments.namespace_object,
        }
        self._given = {name: read_input(path) for name, path in files.items() if path is not None}

    def _read(self) -> Json:
        value = read_input(None if self._path == "-" else self._path)
        if dig(value, "kind") == "AdmissionReview":
            return dict(map_at(value, "request"))
        return {"operation": "CREATE", "object": value}

    def node(self, name: str) -> CelNode:
        def read(scope: Scope) -> Json:
            if name in self._given or name in ("params", "namespaceObject"):
                return self._given.get(name)
            if self._request is None:
                self._request = self._read()
                scope.start_clock()  # The wait for input is not the expression's time.
            return self._request if name == "request" else self._request.get(name)

        return CelNode(Op.READ, object, read)


def run(arguments: argparse.Namespace) -> int:
    texts = [*arguments.expressions, *(read_text(path, "") for path in arguments.query)]
    inputs = _Variables(arguments)
    names = {name: inputs.node(name) for name in ("object", "oldObject", "request", "params", "namespaceObject")}
    declarations = Declarations(names, PATCH_FUNCTIONS, _NO_LOOKUPS, objects=True)
    for text in texts or [read_text(None, "a CEL expression")]:
        result = _evaluate(text, declarations)
        bare = arguments.unquoted and type(result) is str
        print_result(result if bare else go_json(result, indent="" if arguments.compact else "  "))
    return 0


def _evaluate(text: str, declarations: Declarations) -> Json:
    try:
        read = generate(check_expression(text, declarations))
    except CompileError as error:
        return _despite(error, text, declarations)
    scope = expression_scope()
    try:
        return to_json(scope, read(scope), for_display=True)
    except (EvaluationError, Abort) as error:
        raise InputError(printable(str(error))) from None


def _despite(error: CompileError, text: str, declarations: Declarations) -> Json:
    """By the specification `unknown || true` is true, though no policy may say it."""
    before, after = error.excerpt(text)
    complaint = f"{error.place(text)}: {printable(error.message)}\n  {before}{after}\n  {' ' * len(before)}^"
    if not (isinstance(error, Undeclared) and declarations.checked):
        raise InputError(complaint)
    try:
        result = _evaluate(text, declarations._replace(checked=False))
    except InputError:
        raise InputError(complaint) from None
    print(f"Warning: a policy with this expression would be refused: {complaint}", file=sys.stderr)
    return result
