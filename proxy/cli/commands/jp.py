"""`admission-proxy jp`: try JMESPath expressions, and look up their functions."""

import argparse

from proxy.cli.expression_io import expression_scope, print_result, read_input, read_text
from proxy.cli.output.printable import printable
from proxy.documents.files import InputError
from proxy.lang.jmespath.compiler import compile_query
from proxy.lang.jmespath.errors import ExpressionError
from proxy.lang.jmespath.functions.catalog import FUNCTIONS
from proxy.model.errors import Abort, EvaluationError
from proxy.values.go.format import go_json
from proxy.values.json import Json
from proxy.values.suggest import suggestion


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example: admission-proxy jp query -i pod.yaml 'spec.containers[].image'"
    parser.add_argument("action", choices=("query", "function"), help="evaluate expressions, or describe functions")
    parser.add_argument("words", nargs="*", metavar="EXPRESSION|NAME", help="expressions, or names of functions")
    parser.add_argument("-i", "--input", metavar="FILE", help="read the JSON or YAML input from a file, not stdin")
    parser.add_argument(
        "-q", "--query", metavar="FILE", action="append", default=[], help="read an expression from a file (repeats)"
    )
    parser.add_argument("-c", "--compact", action="store_true", help="print JSON on one line")
    parser.add_argument("-u", "--unquoted", action="store_true", help="print a string result without quotes")


def run(arguments: argparse.Namespace) -> int:
    if arguments.action == "function":
        _describe(arguments.words)
        return 0
    files = [path for paths in arguments.query for path in paths.split(",")]
    expressions = [*arguments.words, *(read_text(path, "") for path in files)]
    if not expressions and arguments.input is None:
        raise InputError("give an expression or an input file: only one of them can come from standard input")
    data = read_input(arguments.input)
    for expression in expressions or [read_text(None, "a JMESPath expression")]:
        result = _evaluate(expression, data)
        print_result(f"# {expression}")
        bare = arguments.unquoted and type(result) is str
        print_result(result if bare else go_json(result, indent="" if arguments.compact else "  "))
    return 0


def _evaluate(expression: str, data: Json) -> Json:
    try:
        return compile_query(expression)(data, expression_scope())
    except ExpressionError as error:
        raise InputError(printable(f"failed to compile JMESPath: {expression.strip()[:200]}, error: {error}")) from None
    except (EvaluationError, Abort) as error:
        raise InputError(printable(f"error evaluating JMESPath expression: {error}")) from None


def _describe(names: list[str]) -> None:
    for name in names:
        if name not in FUNCTIONS:
            raise InputError(printable(f'unknown function "{name}"{suggestion(name, FUNCTIONS)}'))
    for name in names or sorted(FUNCTIONS):
        function = FUNCTIONS[name]
        print(f"Name: {name}\n  Signature: {function.signature}\n  Note:      {function.summary}\n")
