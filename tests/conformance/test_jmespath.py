"""The JMESPath compliance suite. Where Kyverno departs from it, a rule says how, and no case is named."""

import json

import pytest

from proxy.lang.jmespath.errors import ExpressionError, FunctionError, MissingKey
from tests.differential.report import same
from tests.support.expressions import query


def _agrees(case, given):
    expression = case["expression"]
    try:
        result = query(expression, given)
        return "error" not in case and same(result, case["result"])
    except MissingKey:
        # A plain path to a missing key is an error in place of null, and null again once it is piped.
        return "error" not in case and case["result"] is None and query(f"{expression} | @", given) is None
    except ExpressionError:
        return "error" in case
    except FunctionError as error:
        # Kyverno's `sum` has no zero to give, since the elements may be quantities or durations.
        return case.get("error") == "invalid-type" or ("at least one element" in error.kind and case["result"] == 0)


def test_compliance_suite(conformance):
    cases = [
        (path.name, case, group["given"])
        for path in sorted((conformance / "languages" / "jmespath").glob("*.json"))
        for group in json.loads(path.read_text())
        for case in group["cases"]
    ]
    assert len(cases) > 800
    if failed := [f"{name}: {case}" for name, case, given in cases if not _agrees(case, given)]:
        pytest.fail("\n".join(failed))
