"""The results of `apply` for a pull request: records, JUnit, SARIF and Markdown. Each names the manifest's line."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Final, NamedTuple, TextIO
from urllib.parse import quote

import orjson

from proxy.cli.output.apply import Report, Worded, message_of
from proxy.cli.output.junit import Case, CaseGroup, junit_document
from proxy.cli.output.printable import printable
from proxy.cli.output.terminal import markdown_table
from proxy.documents.files import dump_yaml
from proxy.model.rule import Rule
from proxy.offline.evaluator import Evaluation
from proxy.review.report import WORDS
from proxy.values.json import Json

_SARIF_LEVELS: Final = {"fail": "error", "error": "error", "warn": "warning"}
_JUNIT_ELEMENTS: Final = {"fail": "failure", "error": "error", "skip": "skipped"}
_MOST_MARKDOWN_ROWS: Final = 200
_LONGEST_MARKDOWN_TABLE: Final = 64_000
_LONGEST_MARKDOWN_MESSAGE: Final = 200
"""With these, a table fits into a comment on a pull request, which GitHub bounds at 65,536 characters."""


class ResultRecord(NamedTuple):
    file: str
    line: int
    resource: str
    policy: str
    rule: str
    result: str
    message: str

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    @property
    def title(self) -> str:
        return "/".join(filter(None, (self.policy, self.rule)))


class _RecordReport:
    """A problem that was found while loading is a record too, so that a program which reads only these sees it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def add(self, evaluation: Evaluation, results: Worded) -> None:
        subject = evaluation.subject
        place = printable(subject.file), subject.line, str(subject.identity)
        for result, word in results:
            rule = result.rule
            self.take(ResultRecord(*place, rule.policy.key, rule.name, word, message_of(result)), rule)

    def add_problem(self, file: str, line: int, message: str) -> None:
        self.take(ResultRecord(printable(file), line, "", "", "", "error", printable(message)), None)

    def take(self, record: ResultRecord, rule: Rule | None) -> None:
        raise NotImplementedError


class RecordList(_RecordReport):
    """`{"results": [...], "summary": {...}}`, written as it goes."""

    def __init__(self, stream: TextIO, form: str) -> None:
        super().__init__(stream)
        self._as_json = form == "json"
        self._started = False

    def take(self, record: ResultRecord, rule: Rule | None) -> None:
        if self._as_json:
            opening = "," if self._started else '{"results": ['
            self._stream.write(f"{opening}\n{_json(record._asdict())}")
        else:
            self._stream.write(("" if self._started else "results:\n") + dump_yaml([record._asdict()]))
        self._started = True

    def finish(self, counts: Counter[str]) -> None:
        summary = {word: counts[word] for word in WORDS}
        if self._as_json:
            opening = "" if self._started else '{"results": ['
            self._stream.write(f'{opening}\n], "summary": {_json(summary)}}}\n')
        else:
            self._stream.write(
                dump_yaml({"summary": summary} if self._started else {"results": [], "summary": summary})
            )


class JunitReport(_RecordReport):
    """A suite for each file. A warning does not fail the run, so it is a passed case with output."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self._cases: dict[str, list[Case]] = {}

    def take(self, record: ResultRecord, rule: Rule | None) -> None:
        name = f"{record.title} {record.resource}".strip() or record.where
        element = "system-out" if record.result == "warn" else _JUNIT_ELEMENTS.get(record.result, "")
        details = f"{record.where}\n{record.message}".lstrip()
        place = {"file": record.file, "line": str(record.line)} if record.line else {}
        case = Case(record.policy, name, element, record.message.partition("\n")[0], details, place)
        self._cases.setdefault(record.file or "cluster", []).append(case)

    def finish(self, counts: Counter[str]) -> None:
        self._stream.write(junit_document([CaseGroup(file, cases) for file, cases in self._cases.items()]))


class SarifReport(_RecordReport):
    """SARIF 2.1.0. Code scanning shows every result as an alert, so passes and skips are left out."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self._rules: dict[str, Json] = {}
        self._results: list[Json] = []

    def take(self, record: ResultRecord, rule: Rule | None) -> None:
        if record.result not in _SARIF_LEVELS:
            return
        name = record.title or "load-error"
        if name not in self._rules:
            self._rules[name] = {"id": name, **dict(_descriptions(rule))}
        text = f"{record.resource}: {record.message}" if record.resource else record.message
        result = {"ruleId": name, "level": _SARIF_LEVELS[record.result], "message": {"text": _plain_message(text)}}
        self._results.append(result | {"locations": [_location(record)]})

    def finish(self, counts: Counter[str]) -> None:
        from importlib.metadata import version  # It is slow to import.

        driver = {"name": "admission-proxy", "version": version("admission-proxy"), "rules": [*self._rules.values()]}
        run = {"tool": {"driver": driver}, "results": self._results}
        self._stream.write(f"{_json({'version': '2.1.0', 'runs': [run]}, orjson.OPT_INDENT_2)}\n")


class MarkdownReport(_RecordReport):
    """The totals, and a table of what did not pass."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self._rows: list[tuple[str, ...]] = []
        self._left_out = 0

    def take(self, record: ResultRecord, rule: Rule | None) -> None:
        if record.result not in _SARIF_LEVELS:
            return
        if len(self._rows) == _MOST_MARKDOWN_ROWS:
            self._left_out += 1
            return
        message = " ".join(record.message.split())
        if len(message) > _LONGEST_MARKDOWN_MESSAGE:
            message = f"{message[:_LONGEST_MARKDOWN_MESSAGE]}..."
        self._rows.append((record.result, record.where, record.resource, record.title, message))

    def finish(self, counts: Counter[str]) -> None:
        table = list(markdown_table(("Result", "File", "Resource", "Rule", "Message"), self._rows))
        fitting = bisect(list(accumulate(len(line) + 1 for line in table)), _LONGEST_MARKDOWN_TABLE)
        self._left_out += len(table) - fitting
        lines = [", ".join(f"{word}: {counts[word]}" for word in WORDS)]
        if self._rows:
            lines += "", *table[:fitting]
        if self._left_out:
            lines += "", f"{self._left_out:,} more are left out. `--output-format json` gives them all."
        self._stream.write("".join(f"{line}\n" for line in lines))


def record_report(stream: TextIO, form: str) -> Report:
    special: dict[str, Callable[[TextIO], Report]] = {
        "junit": JunitReport,
        "sarif": SarifReport,
        "markdown": MarkdownReport,
    }
    return special[form](stream) if form in special else RecordList(stream, form)


def _descriptions(rule: Rule | None) -> Iterator[tuple[str, Json]]:
    for field, annotation in (("shortDescription", "title"), ("fullDescription", "description")):
        if rule and (text := rule.policy.annotations.get(f"policies.kyverno.io/{annotation}")):
            yield field, {"text": _plain_message(str(text))}


def _plain_message(text: str) -> str:
    """In a SARIF message, braces mark an argument and brackets a link. A backslash must not undo their escape."""
    return re.sub(r"[\\\[\]]", r"\\\g<0>", text.replace("{", "{{").replace("}", "}}"))


def _location(record: ResultRecord) -> Json:
    if not record.file:
        return {"logicalLocations": [{"fullyQualifiedName": record.resource, "kind": "resource"}]}
    # Code scanning matches a path to the repository only if it is relative.
    path = Path(record.file)
    path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    uri = path.as_uri() if path.is_absolute() else quote(path.as_posix())
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": record.line or 1}}}


def _json(value: Json, option: int = 0) -> str:
    return orjson.dumps(value, option=option).decode()
