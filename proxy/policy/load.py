"""Documents to a bundle of compiled policies."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import orjson

from proxy.documents.fields import Fault, Problem
from proxy.documents.files import Document
from proxy.model.rule import Policy, PolicyException
from proxy.policy.dispatch import Compiled, compile_document
from proxy.policy.kind_registry import CLASSIC_POLICY_KINDS
from proxy.policy.lookups.global_entry import GlobalEntry
from proxy.policy.metadata import broken_body, problem_of
from proxy.policy.options import CompileOptions
from proxy.values.json import dig, text_at

OnCompiled = Callable[[Document, Compiled], None]


class BadEdit(Document):
    """A policy with a mistake, whose last good version other replicas may still run. What that version admits is not
    known here, so every rule is an error for the requests that it matches, whatever the `failurePolicy`."""

    __slots__ = ()


class Finding(NamedTuple):
    document: Document
    problem: Problem
    is_clash: bool = False
    """Whether the document is left out since an earlier one has its name."""

    def __str__(self) -> str:
        value = self.document.value
        subject = f"{text_at(value, 'kind')} {text_at(value, 'metadata', 'name')}".strip()
        rule = f", rule {self.problem.rule}" if self.problem.rule else ""
        return f"{self.document.where(self.problem.path)}: {subject}{rule}: {self.problem}"


@dataclass(slots=True)
class Bundle:
    policies: list[Policy] = field(default_factory=list)
    exceptions: list[PolicyException] = field(default_factory=list)
    global_entries: list[GlobalEntry] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


class Loader:
    """Remembers what the last load compiled, so that the next compiles only what changed."""

    def __init__(self, options: CompileOptions) -> None:
        self._options = options
        self._known: dict[bytes, Compiled | Problem | None] = {}

    def load(self, documents: Iterable[Document], on_compiled: OnCompiled = lambda *_: None) -> Bundle:
        """`on_compiled` hears of each document that compiles and is no copy of another, in force or not."""
        bundle = Bundle()
        known: dict[bytes, Compiled | Problem | None] = {}
        first: dict[tuple[str, ...], tuple[Document, Compiled]] = {}
        for document in documents:
            key = _fingerprint(document)
            if key not in known:
                known[key] = self._known[key] if key in self._known else self._compile(document)
            compiled = known[key]
            if isinstance(compiled, Problem):
                bundle.findings.append(Finding(document, compiled))
            elif compiled is not None:
                earlier, same = first.setdefault(_identity(compiled), (document, compiled))
                if earlier is document:
                    _add(bundle, document, compiled)
                    on_compiled(document, compiled)
                elif same is not compiled:
                    message = f"the same name is defined in another way at {earlier.where(())}"
                    clash = Problem(Fault.INVALID, ("metadata", "name"), message)
                    bundle.findings.append(Finding(document, clash, is_clash=True))
                    on_compiled(document, compiled)
        self._known = known
        _check_exemptions(bundle, first.values(), self._options)
        return bundle

    def prepare(self, document: Document) -> list[Problem]:
        """Its own problems. If it has none, the next load finds it compiled."""
        key = _fingerprint(document)
        compiled = self._known[key] if key in self._known else self._compile(document)
        problems = [compiled] if isinstance(compiled, Problem) else list(compiled.problems if compiled else ())
        if not problems:
            self._known[key] = compiled
        return problems

    def _compile(self, document: Document) -> Compiled | Problem | None:
        try:
            compiled = compile_document(document.value, self._options)
        except Exception as error:
            # One stored object that trips a fault of ours must not keep every other policy from loading.
            return problem_of(error)
        if isinstance(document, BadEdit) and isinstance(compiled, Policy) and compiled.problems:
            _stop_every_rule(compiled)
        return compiled


def _stop_every_rule(policy: Policy) -> None:
    policy.fail_closed = True
    for rule in policy.rules:
        rule.build, rule.for_update = partial(broken_body, policy.problems[0]), None


def _add(bundle: Bundle, document: Document, compiled: Compiled) -> None:
    bundle.findings += [Finding(document, problem) for problem in compiled.problems]
    if isinstance(compiled, Policy):
        bundle.policies.append(compiled)
    elif isinstance(compiled, PolicyException):
        bundle.exceptions.append(compiled)
    else:
        bundle.global_entries.append(compiled)


def _check_exemptions(bundle: Bundle, loaded: Iterable[tuple[Document, Compiled]], options: CompileOptions) -> None:
    """An exception with a mistake excuses nothing, also where only its policies show the mistake."""
    policies = {policy.key: policy for policy in bundle.policies if policy.kind in CLASSIC_POLICY_KINDS}
    faulty: set[PolicyException] = set()
    for document, compiled in loaded:
        is_classic = text_at(document.value, "apiVersion").startswith("kyverno.io/")
        if not (isinstance(compiled, PolicyException) and is_classic) or compiled.problems:
            continue
        from proxy.policy.classic.exception import unknown_variable  # Compiling the exception has imported it.

        if problem := unknown_variable(compiled, policies, options):
            bundle.findings.append(Finding(document, problem))
            faulty.add(compiled)
    bundle.exceptions = [exception for exception in bundle.exceptions if exception not in faulty]


def _identity(compiled: Compiled) -> tuple[str, ...]:
    document = compiled.document
    group = document["apiVersion"].partition("/")[0]
    return group, document["kind"], compiled.name if isinstance(compiled, GlobalEntry) else compiled.key


def _fingerprint(source: Document) -> bytes:
    """Leaves out what the API server changes by itself, such as the status and the resource version."""
    from hashlib import blake2b

    document = source.value
    if type(document) is dict:
        metadata = [dig(document, "metadata", key) for key in ("name", "namespace", "uid", "labels", "annotations")]
        document = {**document, "metadata": metadata, "status": None}
    text = orjson.dumps(document, option=orjson.OPT_SORT_KEYS)
    return blake2b(text, digest_size=20, person=b"bad edit" if isinstance(source, BadEdit) else b"").digest()
