"""Every Kyverno test file that we have: our own in `field/`, and other projects' where they are present."""

from pathlib import Path

import pytest

from proxy.documents.files import DEFAULT_LIMITS
from proxy.offline.input_files import InputFiles
from proxy.offline.suites.runner import SuiteRunner
from proxy.policy.options import CompileOptions

FIELD = Path(__file__).with_name("field")
FOLDERS = [
    "validate",
    "mutate",
    "pod-security",
    "cel-rule",
    "validating-policy",
    "mutating-policy",
    "generate",
    "images",
    "field",
]


def failures(folder):
    runner = SuiteRunner(InputFiles(DEFAULT_LIMITS), CompileOptions(rule_timeout=60))
    suites = [runner.run(file) for file in sorted(folder.rglob("kyverno-test.yaml"))]
    assert suites
    assert all(suite.rows for suite in suites)
    return [f"{row.where}: {row.judgement.reason}: {row.judgement.message}" for s in suites for row in s.failures]


@pytest.mark.parametrize("case", sorted(path.name for path in FIELD.iterdir() if path.is_dir()))
def test_field_case(case):
    assert failures(FIELD / case) == []


@pytest.mark.parametrize("folder", FOLDERS)
def test_conformance_folder(conformance, folder):
    assert failures(conformance / folder) == []


def test_the_cases_of_kyverno_1_19(conformance):
    """One case wants `pass` of policies that never ran, and names a file that does not exist. Our `test` is strict."""
    (refused,) = failures(conformance / "kyverno-1.19")
    assert "sample-policy-exclusion/patchedResource.yaml: no such file" in refused
