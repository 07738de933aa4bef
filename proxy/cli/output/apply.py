"""The forms in which `apply` gives its results. All but the table write as they go, so memory stays level."""

import time
from collections import Counter
from typing import Final, Protocol, TextIO

from proxy.cli.output.printable import printable
from proxy.cli.output.terminal import Terminal
from proxy.documents.files import dump_yaml
from proxy.model.result import Result
from proxy.model.rule import Rule
from proxy.offline.evaluator import Evaluation
from proxy.review.report import WORDS, report_entry, result_message
from proxy.values.json import Json, text_at

Worded = list[tuple[Result, str]]
"""Results, each with the word that it is counted under."""

_MOST_KEPT_TEXTS: Final = 1000
_HEADINGS: Final = {"fail": "failed", "warn": "failed as audit warning", "error": "gave an error"}


class Report(Protocol):
    def add(self, evaluation: Evaluation, results: Worded) -> None: ...

    def add_problem(self, file: str, line: int, message: str) -> None: ...

    def finish(self, counts: Counter[str]) -> None: ...


class _OnlyResults:
    def add_problem(self, file: str, line: int, message: str) -> None:
        """It has been printed to standard error."""


def message_of(result: Result) -> str:
    """With the cause that the webhook would only log, since here the operator is the reader."""
    outcome = result.outcome
    return f"{outcome.message} ({outcome.cause})" if outcome.cause else result_message(result)


class TextReport(_OnlyResults):
    """What did not pass, by policy."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal

    def add(self, evaluation: Evaluation, results: Worded) -> None:
        groups: dict[tuple[str, str], list[Result]] = {}
        for result, word in results:
            if word in _HEADINGS:
                groups.setdefault((result.rule.policy.key, word), []).append(result)
        identity = evaluation.subject.identity
        resource = "/".join(filter(None, (identity.namespace, identity.kind, identity.name)))
        for (policy, word), group in groups.items():
            heading = f"policy {policy} -> resource {resource} {_HEADINGS[word]}: {evaluation.subject.where}"
            self._terminal.line(heading.rstrip(), word)
            for number, result in enumerate(group, 1):
                first, _, rest = message_of(result).partition("\n")
                self._terminal.line(" ".join(filter(None, (f"{number} -", result.rule.name, first))))
                self._terminal.lines(rest, "    ")
            self._terminal.line()

    def finish(self, counts: Counter[str]) -> None:
        pass


class TableReport(_OnlyResults):
    def __init__(self, terminal: Terminal, *, detailed: bool) -> None:
        self._terminal = terminal
        self._detailed = detailed
        self._rows: list[tuple[str, ...]] = []

    def add(self, evaluation: Evaluation, results: Worded) -> None:
        resource = str(evaluation.subject.identity)
        for result, word in results:
            message = message_of(result) if self._detailed or word in _HEADINGS else ""
            rule = result.rule
            cells = rule.policy.key, rule.name, resource, word.title(), evaluation.subject.where, message
            self._rows.append((str(len(self._rows) + 1), *cells))

    def finish(self, counts: Counter[str]) -> None:
        self._terminal.table(("ID", "POLICY", "RULE", "RESOURCE", "RESULT", "FILE", "MESSAGE"), self._rows)
        self._terminal.line()


class PolicyReport(_OnlyResults):
    """One ClusterPolicyReport of the Kubernetes policy working group."""

    def __init__(self, stream: TextIO, form: str) -> None:
        self._stream = stream
        self._as_json = form == "json"
        self._seconds = int(time.time())
        self._started = False
        self._texts: dict[tuple[Rule, str, str], str] = {}

    def add(self, evaluation: Evaluation, results: Worded) -> None:
        if not results:
            return
        subject = evaluation.subject
        resource = dict(zip(("apiVersion", "kind", "namespace", "name"), subject.identity, strict=True))
        resource["uid"] = text_at(subject.value, "metadata", "uid")
        # What the results of one object share is written out once, and so is what objects share.
        own: dict[str, Json] = {"resources": [{key: value for key, value in resource.items() if value}]}
        own |= {"properties": {"file": printable(subject.file), "line": str(subject.line)}} if subject.file else {}
        if not self._started:
            self._write_head()
        if self._as_json:
            ending = _json(own)[1:]
            entries = ",".join([f"\n{self._common(*each)[:-1]}, {ending}" for each in results])
            self._stream.write(("," if self._started else "") + entries)
        else:
            ending = f" {dump_yaml([own])[1:]}"
            self._stream.write(
                ("" if self._started else "\n") + "".join([self._common(*each) + ending for each in results])
            )
        self._started = True

    def _common(self, result: Result, word: str) -> str:
        key = result.rule, word, result.outcome.message
        if key not in self._texts:
            if len(self._texts) >= _MOST_KEPT_TEXTS:
                self._texts.clear()
            entry = report_entry(result, word, {}, self._seconds)
            del entry["resources"]
            self._texts[key] = _json(entry) if self._as_json else dump_yaml([entry])
        return self._texts[key]

    def finish(self, counts: Counter[str]) -> None:
        summary = {word: counts[word] for word in WORDS}
        if not self._started:
            self._write_head()
        if self._as_json:
            self._stream.write(f'\n], "summary": {_json(summary)}}}\n')
        else:
            self._stream.write(("" if self._started else " []\n") + dump_yaml({"summary": summary}))

    def _write_head(self) -> None:
        head = {"apiVersion": "wgpolicyk8s.io/v1alpha2", "kind": "ClusterPolicyReport", "metadata": {"name": "merged"}}
        self._stream.write(f'{_json(head)[:-1]}, "results": [' if self._as_json else f"{dump_yaml(head)}results:")


def _json(value: Json) -> str:
    import json

    return json.dumps(value)
