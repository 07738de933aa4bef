"""`test`: run Kyverno test files."""

import argparse
import sys
from typing import Final

from proxy.cli.compile_flags import add_loading_flags, limits_of, options_of
from proxy.cli.output.terminal import Progress, Terminal
from proxy.cli.output.test import formatted, print_failures, print_suite
from proxy.cli.registry_flags import add_registry_flags, registry_of
from proxy.documents.files import InputError, find_files
from proxy.offline.input_files import InputFiles
from proxy.offline.suites.runner import SuiteRunner
from proxy.values.suggest import suggestion

_SELECTOR_KEYS: Final = ("policy", "rule", "resource")


def _selector(text: str) -> dict[str, str]:
    selector = {}
    for term in filter(str.strip, text.split(",")):
        key, equals, pattern = (part.strip() for part in term.partition("="))
        if key not in _SELECTOR_KEYS or not equals:
            near = suggestion(key, _SELECTOR_KEYS)
            raise argparse.ArgumentTypeError(f"expected policy=, rule= or resource=, found {term!r}{near}")
        selector[key] = pattern or "*"
    return selector


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="a test file, or a folder to search")
    add("-f", "--file-name", default="kyverno-test.yaml", metavar="NAME", help="the name of the files to search for")
    add("-t", "--test-case-selector", type=_selector, default={}, metavar="TERMS", help="as in 'policy=a*,rule=b'")
    add("-o", "--output-format", choices=("json", "yaml", "markdown", "junit"), help="instead of tables")
    add("--fail-only", action="store_true", help="list only the tests that failed")
    add("--detailed-results", action="store_true", help="add each rule's message")
    add("--require-tests", action="store_true", help="always on: finding no test is an error")
    add_registry_flags(parser)
    add_loading_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.output_format == "junit" and (arguments.fail_only or arguments.detailed_results):
        raise InputError("--fail-only and --detailed-results have no effect on JUnit")
    files = find_files(arguments.paths, lambda name: name == arguments.file_name)
    if not files:
        raise InputError(f"there is no {arguments.file_name} below {', '.join(arguments.paths)}")
    runner = SuiteRunner(InputFiles(limits_of(arguments)), options_of(arguments), arguments.test_case_selector)
    form = arguments.output_format
    shown = {"fail_only": arguments.fail_only, "detailed": arguments.detailed_results}
    terminal = Terminal(sys.stderr if form else sys.stdout, remove_color=arguments.remove_color)
    suites = []
    with registry_of(arguments) as runner.registry, Progress("test files", terminal, len(files)) as progress:
        for file in files:
            suites.append(runner.run(file))
            if not form:
                print_suite(terminal, suites[-1], **shown)
            progress.advance()
    if form:
        sys.stdout.write(formatted(suites, form, **shown))
    print_failures(terminal, suites)
    total = sum(len(suite.rows) for suite in suites)
    failed = sum(len(suite.failures) for suite in suites)
    terminal.line(f"Test Summary: {total - failed} tests passed and {failed} tests failed")
    if not total:
        raise InputError("the selector matches no test")
    return 1 if failed else 0
