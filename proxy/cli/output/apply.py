"""The forms in which `apply` gives its results. All but the table write as they go, so memory stays level."""

import time
from collections import Counter
from typing import Final, Protocol, TextIO

from proxy.cli.output.terminal import Terminal
from proxy.documents.files import dump_yaml
from proxy.model.result import Result
from proxy.offline.evaluator import Evaluation
from proxy.review.report import WORDS, report_entry, result_message
from proxy.values.json import Json, text_at

Worded = list[tuple[Result, str]]
"""Results, each with the word that it is counted under."""

_HEADINGS: Final = {"fail": "failed", "warn": "failed as audit warning", "error": "gave an error"}


class Report(Protocol):
    def add(self, evaluation: Evaluation, results: Worded) -> None: ...

    def finish(self, counts: Counter[str]) -> None: ...


def message_of(result: Result) -> str:
    """With the cause that the webhook would only log, since here the operator is the reader."""
    outcome = result.outcome
    return f"{outcome.message} ({outcome.cause})" if outcome.cause else result_message(result)


class TextReport:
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
            self._terminal.line(f"policy {policy} -> resource {resource} {_HEADINGS[word]}:", word)
            for number, result in enumerate(group, 1):
                first, _, rest = message_of(result).partition("\n")
                self._terminal.line(" ".join(filter(None, (f"{number} -", result.rule.name, first))))
                self._terminal.lines(rest, "    ")
            self._terminal.line()

    def finish(self, counts: Counter[str]) -> None:
        pass


class TableReport:
    def __init__(self, terminal: Terminal, *, detailed: bool) -> None:
        self._terminal = terminal
        self._detailed = detailed
        self._rows: list[tuple[str, ...]] = []

    def add(self, evaluation: Evaluation, results: Worded) -> None:
        resource = str(evaluation.subject.identity)
        for result, word in results:
            message = message_of(result) if self._detailed or word in _HEADINGS else ""
            rule = result.rule
            self._rows.append((str(len(self._rows) + 1), rule.policy.key, rule.name, resource, word.title(), message))

    def finish(self, counts: Counter[str]) -> None:
        self._terminal.table(("ID", "POLICY", "RULE", "RESOURCE", "RESULT", "MESSAGE"), self._rows)
        self._terminal.line()


class PolicyReport:
    """One ClusterPolicyReport of the Kubernetes policy working group."""

    def __init__(self, stream: TextIO, form: str) -> None:
        self._stream = stream
        self._as_json = form == "json"
        self._seconds = int(time.time())
        self._started = False

    def add(self, evaluation: Evaluation, results: Worded) -> None:
        if not results:
            return
        subject = evaluation.subject
        resource = dict(zip(("apiVersion", "kind", "namespace", "name"), subject.identity, strict=True))
        resource["uid"] = text_at(subject.value, "metadata", "uid")
        entries = [report_entry(result, word, resource, self._seconds) for result, word in results]
        if not self._started:
            self._write_head()
        if self._as_json:
            self._stream.write(("," if self._started else "") + ",".join(f"\n{_json(each)}" for each in entries))
        else:
            self._stream.write(("" if self._started else "\n") + dump_yaml(entries))
        self._started = True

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
