"""What `check` finds: a row for each rule, with its status and its warnings."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Final, NamedTuple

from proxy.documents.fields import Problem
from proxy.documents.files import Document
from proxy.model.rule import Policy
from proxy.offline.load_policies import load_policies
from proxy.offline.sidecar_reach import SidecarReach
from proxy.policy.dispatch import Compiled
from proxy.policy.lint.exceptions import ExceptionCheck
from proxy.policy.lint.mistakes import find_mistakes
from proxy.policy.lint.notebook import Mistake
from proxy.policy.load import Finding
from proxy.policy.options import CompileOptions
from proxy.schemas.catalog import KindCatalog
from proxy.values.json import text_at

RUNS: Final = "runs unchanged"


class CheckWarning(NamedTuple):
    topic: str
    where: str
    message: str


class CheckRow(NamedTuple):
    """A rule, or a whole document that has no named rules or is at fault as a whole."""

    kind: str
    name: str
    rule: str
    status: str = RUNS
    setting: str = ""
    where: str = ""
    message: str = ""
    warnings: Sequence[CheckWarning] = ()


class Audit(NamedTuple):
    rows: list[CheckRow]
    documents: int


def audit_policies(
    documents: Sequence[Document],
    options: CompileOptions,
    catalog: KindCatalog,
    *,
    other_findings: Iterable[Finding] = (),
    reach: SidecarReach | None = None,
    tenant_writes: Sequence[str] = (),
    complete: Callable[[KindCatalog, Sequence[Document]], KindCatalog] | None = None,
) -> Audit:
    """Each document is judged by itself, even one whose name another has taken.

    `complete` gives a catalog that also has the fields of the custom kinds that these documents name.
    """
    loaded: dict[Document, Compiled] = {}
    findings = [*load_policies(documents, options, loaded.__setitem__).findings, *other_findings]
    catalog = complete(catalog, list(loaded)) if complete else catalog
    problems: dict[Document, list[Problem]] = {document: list(each.problems) for document, each in loaded.items()}
    clashes = []
    for finding in findings:
        if finding.is_clash:
            clashes.append(_faulty_row(finding.document, finding.problem))
        elif finding.problem not in problems.setdefault(finding.document, []):
            problems[finding.document].append(finding.problem)
    exceptions = ExceptionCheck(each for each in loaded.values() if isinstance(each, Policy))
    rows: list[CheckRow] = []
    for document, own in problems.items():
        compiled = loaded.get(document)
        policy = compiled if isinstance(compiled, Policy) else None
        mistakes = find_mistakes(document.value, catalog, policy, tenant_writes) if compiled else []
        mistakes += exceptions.mistakes(document.value)
        unreached = _unreached(policy, reach, own) if policy and reach else []
        rows += _rows(document, policy.rule_names if policy else (), [*own, *unreached], mistakes)
    return Audit(sorted([*rows, *clashes], key=lambda row: (row.name, row.kind)), len(problems))


def _unreached(policy: Policy, reach: SidecarReach, known: Sequence[Problem]) -> Iterator[Problem]:
    """A rule counts as reached if one of its autogen variants is."""
    verdicts: dict[str, list[Problem | None]] = {}
    for rule in policy.rules:
        verdicts.setdefault(rule.generated_from or rule.name, []).append(reach.problem(rule))
    for name, found in verdicts.items():
        if (first := found[0]) and all(found) and not any(problem.rule in ("", name) for problem in known):
            yield first._replace(rule=name, path=policy.path_of_rule(name))


def _rows(
    document: Document, rule_names: Sequence[str], problems: Sequence[Problem], mistakes: Sequence[Mistake]
) -> Iterator[CheckRow]:
    rows = [_faulty_row(document, problem) for problem in problems]
    at_fault = {row.rule for row in rows}
    if "" not in at_fault:
        sound = [name for name in rule_names or [""] if name not in at_fault]
        rows += [CheckRow(*_identity(document), name, where=document.where()) for name in sound]
    row_of_rule = {row.rule: index for index, row in reversed(list(enumerate(rows)))}
    for index, row in enumerate(rows):
        own = [each for each in mistakes if row_of_rule.get(each.rule, 0) == index]
        yield row._replace(warnings=[CheckWarning(each.topic, document.where(each.path), str(each)) for each in own])


def _faulty_row(document: Document, problem: Problem) -> CheckRow:
    place = document.where(problem.path)
    return CheckRow(*_identity(document), problem.rule, problem.fault, problem.setting, place, str(problem))


def _identity(document: Document) -> tuple[str, str]:
    """Its kind, and its name with the namespace in front."""
    value = document.value
    parts = text_at(value, "metadata", "namespace"), text_at(value, "metadata", "name")
    return text_at(value, "kind"), "/".join(filter(None, parts))
