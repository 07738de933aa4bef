"""JUnit XML, as CI systems read it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from proxy.cli.output.printable import printable
from proxy.values.json import EMPTY


class Case(NamedTuple):
    classname: str
    name: str
    element: str = ""
    """`failure`, `error`, `skipped` or `system-out`. A plain pass has none."""
    message: str = ""
    details: str = ""
    attributes: Mapping[str, str] = EMPTY


class CaseGroup(NamedTuple):
    name: str
    cases: Sequence[Case]
    seconds: float = 0.0


def junit_document(groups: Sequence[CaseGroup]) -> str:
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    # XML cannot hold most control characters, even as entities.
    root = Element("testsuites", _counts(groups))
    for group in groups:
        suite = SubElement(root, "testsuite", {"name": printable(group.name), **_counts([group])})
        for case in group.cases:
            attributes = {"classname": case.classname, "name": case.name, **case.attributes}
            element = SubElement(suite, "testcase", {key: printable(value) for key, value in attributes.items()})
            if case.element:
                summary = {} if case.element == "system-out" else {"message": printable(case.message)}
                SubElement(element, case.element, summary).text = "\n".join(map(printable, case.details.splitlines()))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="us-ascii").decode()}\n'


def _counts(groups: Sequence[CaseGroup]) -> dict[str, str]:
    elements = [case.element for group in groups for case in group.cases]
    rarer = {"errors": elements.count("error"), "skipped": elements.count("skipped")}
    counts = {"tests": len(elements), "failures": elements.count("failure")} | {key: n for key, n in rarer.items() if n}
    return {key: str(n) for key, n in counts.items()} | {"time": f"{sum(group.seconds for group in groups):.3f}"}
