"""JMESPath functions and operators, against `kyverno jp query`."""

import json
import os
import subprocess
from random import Random

from proxy.lang.jmespath.errors import ExpressionError, MissingKey
from proxy.model.errors import EvaluationError
from tests.differential.jmespath_cases import DOCUMENT, generate
from tests.differential.jmespath_known import CRASH, ERROR, UNKNOWN_KEY, known_difference
from tests.differential.report import Report
from tests.support.expressions import query
from tests.tools.programs import tool

COUNT = 12_000
BATCH = 200


def compare(seed, count):
    report = Report()
    cases = generate(Random(seed), count)
    for start in range(0, count, BATCH):
        batch = cases[start : start + BATCH]
        for case, theirs in zip(batch, _kyverno([case.expression for case in batch]), strict=True):
            ours = _ours(case.expression)
            if case.function in ("keys", "values") and isinstance(ours, list) and isinstance(theirs, list):
                ours, theirs = ([sorted(result[0], key=json.dumps)] for result in (ours, theirs))
            report.record(case.expression, ours, theirs, lambda: known_difference(case, ours, theirs))  # noqa: B023
    return report


def _ours(expression):
    """A result is its value in a list of one, or the name of a failure."""
    try:
        return [query(expression, DOCUMENT)]
    except MissingKey:
        return UNKNOWN_KEY
    except (EvaluationError, ExpressionError):
        return ERROR


def _kyverno(expressions):
    """The command ends at its first error, so each expression is wrapped to give a value whatever happens.

    A flatten turns an error into null, and a multiselect turns an unknown key into a null that the flatten drops.
    """
    wrapped = [f"[[({expression}).not_null([@], `[null]`)]][]" for expression in expressions]
    results = []
    while len(results) < len(wrapped):
        run = subprocess.run(
            [tool("kyverno"), "jp", "query", "--compact", *wrapped[len(results) :]],
            input=json.dumps(DOCUMENT).encode(),
            capture_output=True,
            env={**os.environ, "TZ": "UTC"},
            timeout=120,
        )
        lines = run.stdout.decode().split("\n")
        for value in (json.loads(line, parse_int=_as_in_go) for line in lines if line.startswith(("[", "null"))):
            results.append(ERROR if value is None else value[0] if value else UNKNOWN_KEY)
        if run.returncode:
            results.append(ERROR if b"failed to compile" in run.stderr else CRASH)
    return results


def _as_in_go(digits):
    """Go writes a large float as an integer whose last digits are zeros."""
    return int(digits) if len(digits) < 16 else float(digits)
