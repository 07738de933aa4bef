"""A `kyverno-test.yaml`, in its current form or an older one."""

import os
from pathlib import Path
from typing import Final, NamedTuple

from proxy.documents.fields import Field, FieldPath
from proxy.documents.files import Document, unreadable
from proxy.model.request import OPERATIONS
from proxy.offline.input_files import InputFiles, any_case, fields_of
from proxy.offline.mock_inputs import MockInputs
from proxy.offline.requests import Identity, Subject

_FILE_FIELDS: Final = (
    *("apiVersion", "kind", "metadata", "name", "policies", "resources", "exceptions", "results", "checks"),
    *("variables", "values", "userinfo", "context", "clusterResources", "paramResources", "targetResources"),
    *("jsonPayload", "jsonPayloads", "apiCallResponses", "globalContextEntries"),
)
_KIND_FLAGS: Final = {
    f"is{kind}": kind
    for kind in (
        *("ValidatingPolicy", "MutatingPolicy", "ValidatingAdmissionPolicy", "MutatingAdmissionPolicy"),
        *("GeneratingPolicy", "DeletingPolicy", "ImageValidatingPolicy"),
    )
}
_ROW_FIELDS: Final = (
    *("policy", "rule", "kind", "result", "resources", "resourceSpecs", "patchedResources"),
    *("generatedResource", "cloneSourceResource", "failOnMissingResources", *_KIND_FLAGS),
    *("status", "resource", "namespace", "patchedResource", "operation"),
)


class Expectation(NamedTuple):
    """What one row says of one resource."""

    path: FieldPath
    policy: str
    policy_kind: str
    """Set if the row says of which kind its policy is."""
    rule: str
    resource: Identity
    """An empty part stands for any."""
    result: str
    patched_file: Path | None
    generated_file: Path | None
    operation: str
    """That of the request, if the row names one."""


class Suite(NamedTuple):
    policies: list[Document]
    """With the exceptions."""
    subjects: list[Subject]
    mocks: MockInputs
    expectations: list[Expectation]
    checks: list[Field]
    notes: list[str]


def read_suite(document: Document, inputs: InputFiles) -> Suite:
    folder = Path(document.source).parent

    def paths(field: Field) -> list[Path]:
        named = [field] if type(field.value) is str else list(field)
        return [_existing(folder, each) for each in named if each.text()]

    with fields_of(document) as root:
        root = any_case(root, *_FILE_FIELDS)
        root["kind"].choice("Test", default="Test")
        expectations = [each for row in root["results"] for each in _expectations(any_case(row, *_ROW_FIELDS), folder)]
        checks = list(root["checks"])
        if not (expectations or checks):
            raise root["results"].error("a test needs results or checks")
        mocks = MockInputs(inputs)
        if root["values"]:
            mocks.add_values(document.part(next(key for key in document.value if key.lower() == "values")))
        else:
            for path in paths(root["variables"]):
                mocks.add_values(inputs.single(path))
        for path in paths(root["userinfo"]):
            mocks.add_user(path)
        for name in ("context", "clusterResources", "paramResources", "targetResources"):
            mocks.add_cluster_objects(paths(root[name]))
        mocks.add_replies(root, lambda field: list(inputs.resources(paths(field))))
        policies = inputs.documents(paths(root["policies"].required()) + paths(root["exceptions"]))
        subjects = [Subject.from_file(each) for each in inputs.resources(paths(root["resources"]))]
        subjects += map(Subject.target, inputs.resources(paths(root["targetResources"])))
        for row in root["results"]:
            mocks.objects += inputs.resources(paths(any_case(row, *_ROW_FIELDS)["cloneSourceResource"]))
        notes = []
        if root["values"] and root["variables"].text():
            notes.append(
                f"{document.where(('variables',))}: this file is not read, since the test has values of its own"
            )
        for path in paths(root["jsonPayload"]) + paths(root["jsonPayloads"]):
            name = str(path).removeprefix(f"{folder}/")
            subjects.append(Subject.payload(inputs.single(path).value, name))
    return Suite(policies, subjects, mocks, expectations, checks, notes)


def _existing(folder: Path, field: Field) -> Path:
    path = folder / field.text()
    try:
        path.stat()
    except OSError as error:
        raise field.error(str(unreadable(path, error))) from None
    except ValueError:
        raise field.error("this is not a file name") from None
    return path


def _expectations(row: Field, folder: Path) -> list[Expectation]:
    result = row["status"] if row["status"] and not row["result"] else row["result"]
    patched = row["patchedResources"] if row["patchedResources"].text() else row["patchedResource"]

    def file_of(field: Field) -> Path | None:
        """A skip or an error makes nothing, so such a row may name a file that was never written."""
        needs_file = result.value not in ("skip", "error") or os.path.lexists(folder / field.text())
        return _existing(folder, field) if field.text() and needs_file else None

    api_version, _, kind = row["kind"].text().rpartition("/")
    common = Expectation(
        row.path,
        row["policy"].required().text(),
        next((kind for flag, kind in _KIND_FLAGS.items() if row[flag].flag()), ""),
        row["rule"].text(),
        Identity(api_version, kind, row["namespace"].text(), ""),
        result.required().choice("pass", "fail", "warn", "error", "skip"),
        file_of(patched),
        file_of(row["generatedResource"]),
        row["operation"].choice(*OPERATIONS) if row["operation"].text() else "",
    )
    named: list[tuple[Field, Identity]] = []
    for field in (*row["resources"], *([row["resource"]] if row["resource"].text() else ())):
        namespace, _, name = field.required().text().rpartition("/")
        named.append((field, common.resource._replace(namespace=namespace or common.resource.namespace, name=name)))
    for spec in row["resourceSpecs"]:
        spec.only("group", "version", "kind", "namespace", "subresource", "name")
        api_version = "/".join(filter(None, (spec["group"].text(), spec["version"].text())))
        kind = spec["kind"].text(common.resource.kind)
        named.append((spec, Identity(api_version, kind, spec["namespace"].text(), spec["name"].required().text())))
    return [common._replace(path=field.path, resource=identity) for field, identity in named] or [common]
