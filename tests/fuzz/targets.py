"""One function for each parser. It catches the parser's documented error, and anything that it raises is a finding."""

from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

import orjson

from proxy.documents.fields import FieldError
from proxy.documents.files import InputError, dump_yaml, parse_documents
from proxy.egress.rules import url as origin
from proxy.egress.rules.origins import EgressRules, Trust
from proxy.lang.cel.errors import CompileError
from proxy.lang.cel.library.export import to_json
from proxy.lang.jmespath.errors import ExpressionError
from proxy.model.errors import Abort, EvaluationError
from proxy.model.lookup import HOLE, LookupFailure, RegistryRead, Reply, RolesRead
from proxy.model.request import MalformedRequest, Request
from proxy.model.rule import ADMISSION_PHASES, Policy
from proxy.model.scope import Runtime
from proxy.policy.dispatch import compile_document
from proxy.policy.lookups.api_path import NamesNothing, PathRefused, PathTemplate, fill_path
from proxy.policy.lookups.service_url import UrlTemplate
from proxy.policy.options import CompileOptions
from proxy.review.reviewer import Reviewer
from proxy.review.routing import Delivery, RoutingSnapshot
from proxy.review.runner import InlineRunner
from proxy.rules.patch.json_patch import diff
from proxy.values import semver, wildcard
from proxy.values.go import duration
from proxy.values.go.format import go_json
from proxy.values.go.time import parse_time
from proxy.values.json import text_at
from proxy.values.kubernetes.image import parse_image
from proxy.values.kubernetes.quantity import parse_quantity
from proxy.values.kubernetes.selector import parse_selector
from proxy.values.nesting import cut_value
from tests.fuzz import commands, connections, images, records, seeds
from tests.fuzz.seeds import DEADLINE, on_pair
from tests.support import cel, expressions, reviews
from tests.support.scopes import lone_scope

_WRITES = rb'"generate"|"targets"|mutateExisting|CleanupPolicy|DeletingPolicy'
_SHALLOW, _SHORT = 20, 1000
"""A policy of fewer levels and bytes is too small to fill the stack."""
POD = reviews.restricted_pod(labels={"app": "web"})
DATA = {**POD, "a": [3, 1.5, -2], "b": {"a": "x", "b": None}, "s": "text", "n": 7, "items": [POD, {}]}


class Target(NamedTuple):
    run: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]
    is_tree: bool = False
    """Whether an input is JSON, and is changed value by value."""
    weight: int = 1
    """Its share of the time."""


class InternalError(Exception):
    """An exception that the engine caught and did not expect."""


class _Answering(Runtime):
    def peek(self, lookup, scope):
        if isinstance(lookup, RegistryRead):
            return Reply(failure=LookupFailure.UNAVAILABLE)
        return Reply({"roles": [], "clusterRoles": ["admin"]} if isinstance(lookup, RolesRead) else DATA)


def run_policy(document, resource):
    try:
        compiled = compile_document(document, CompileOptions())
    except FieldError:
        return
    except RecursionError:
        # The loader reports it as nesting, which would hide an endless recursion.
        if cut_value(document, _SHALLOW) == document and len(orjson.dumps(document)) < _SHORT:
            raise
        return
    if not isinstance(compiled, Policy) or type(resource) is not dict:
        return
    names = {key: text_at(resource, key) for key in ("apiVersion", "kind")}
    names["metadata"] = {"name": "one", "namespace": compiled.namespace or "default"}
    snapshot = RoutingSnapshot.of([compiled])
    reviewer = Reviewer(lambda: snapshot, InlineRunner(_Answering()))
    for operation, old in (("CREATE", None), ("UPDATE", resource)):
        try:
            request = Request(reviews.review(names, operation, old=old, object=resource)["request"])
        except MalformedRequest:
            return
        for phase in ADMISSION_PHASES:
            review = reviewer.review_blocking(request, Delivery(phase), monotonic() + DEADLINE)
            for outcome in (result.outcome for result in review.results):
                if outcome.message.startswith("internal error") and outcome.cause:
                    raise InternalError(outcome.cause)
            orjson.dumps([review.decision().message, diff(resource, review.object)])


def _rule(**rule):
    return reviews.policy(kinds=["*"], **rule)


def _in_policy(make, *keys, weight=2):
    run = on_pair(lambda part, resource: run_policy(make(part), resource))
    return Target(run, lambda: seeds.policy_parts(*keys), True, weight)


def _of_text(run, *test_files, keys=(), weight=1):
    def start():
        return seeds.literals(*test_files) + (seeds.policy_texts(*keys) if keys else [])

    return _text_target(run, start, weight)


def _text_target(run, start, weight=1):
    return Target(lambda data: run(data.decode(errors="ignore")), start, weight=weight)


def template(text):
    run_policy(_rule(mutate={"patchStrategicMerge": {"metadata": {"labels": {"a": text, text: "a"}}}}), POD)
    run_policy(_rule(validate={"message": text, "deny": {}}), POD)


def json_patch(text):
    run_policy(_rule(mutate={"patchesJson6902": text}), POD)


def api_path(text):
    """`$` stands for a variable, whose value follows the first space."""
    outline, _, value = text.replace("$", HOLE).partition(" ")
    count = outline.count(HOLE)
    with suppress(PathRefused, NamesNothing):
        fill_path(PathTemplate(outline, ["request.name"] * count), (value,) * count)


def url(text):
    """Addresses are only judged here. Nothing is resolved or dialled."""
    with suppress(origin.UrlRefused):
        origin.parse_origin_pattern(text)
    with suppress(origin.UrlRefused):
        parsed = origin.parse_url(text)
        EgressRules().judge_origin(parsed.origin, Trust.AUTHOR)
        assert origin.parse_origin(str(parsed.origin)) == parsed.origin, "the origin changes when it is read again"
    outline, _, value = text.partition(" ")
    pieces = [each for piece in outline.split("$") for each in (None, piece)][1:]
    with suppress(origin.UrlRefused):
        UrlTemplate(pieces).fill([value] * outline.count("$"))


def quantity(text):
    if (parsed := parse_quantity(text)) is not None:
        str(parsed), parsed.value


def time_span(text):
    if (parsed := duration.parse_duration(text)) is not None:
        assert duration.parse_duration(duration.format_duration(parsed)) == parsed, "printing changes the duration"


def selector(text):
    try:
        parsed = parse_selector(text)
    except ValueError:
        return
    parsed.matches({"app": "web", "a": "1", "b": ""})


def image(text):
    try:
        parsed = parse_image(text)
    except ValueError:
        return
    assert parsed.reference


def other_values(text):
    first, _, second = text.partition("\n")
    wildcard.matches(first, second)
    parse_time(text), parse_time(first, second)
    if (in_range := semver.parse_range(text)) is not None:
        in_range(semver.parse_version(text) or semver.parse_version("1.2.3-a.1"))


def documents(data):
    with suppress(InputError):
        for document in parse_documents(data, "input"):
            document.where(("spec", "rules", 0))
            orjson.dumps(document.value), dump_yaml(document.value)


def jmespath(text):
    with suppress(ExpressionError, EvaluationError, Abort):
        go_json(expressions.query(text, DATA, DEADLINE))


def cel_expression(text):
    scope = lone_scope(DEADLINE)
    with suppress(CompileError, EvaluationError, Abort):
        go_json(to_json(scope, cel.evaluate(text, {**DATA, "object": POD}, scope=scope), for_display=True))


TARGETS = {
    "pattern": _in_policy(lambda part: _rule(validate={"pattern": part}), "pattern"),
    "conditions": _in_policy(
        lambda part: _rule(validate={"deny": {"conditions": part}}), "conditions", "preconditions"
    ),
    "merge": _in_policy(lambda part: _rule(mutate={"patchStrategicMerge": part}), "patchStrategicMerge"),
    "policy": _in_policy(lambda document: document, weight=6),
    "template": _of_text(template, "lang/test_template.py", keys=("key", "message"), weight=2),
    "json-patch": _of_text(json_patch, "policy/test_mutate.py", keys=("patchesJson6902",), weight=2),
    "api-path": _of_text(api_path, "policy/test_api_path.py"),
    "url": _of_text(url, "egress/test_origin.py", "policy/test_service_call.py"),
    "quantity": _of_text(quantity, "values/test_units.py"),
    "duration": _of_text(time_span, "values/test_units.py"),
    "selector": _of_text(selector, "values/test_selector.py"),
    "image": _of_text(image, "values/test_go_forms.py", "lang/jmespath/test_functions.py"),
    "other-values": _of_text(other_values, "values/test_go_forms.py", "values/test_wildcard.py"),
    "yaml": Target(documents, lambda: seeds.literals("documents/test_documents.py") + seeds.doc_examples(), weight=2),
    "json": Target(documents, lambda: [seed[1:-1] * 2 for seed in connections.review_seeds()]),
    "jmespath": _of_text(jmespath, "lang/jmespath/test_*.py", keys=("jmesPath",), weight=4),
    "cel": _of_text(cel_expression, "*/cel/test_*.py", "../e2e/test_cel_oracle.py", keys=("expression",), weight=4),
    "webhook": Target(connections.webhook, connections.webhook_seeds, weight=2),
    "review": Target(connections.review, connections.review_seeds, True, 2),
    "oci-manifest": Target(images.manifest, images.manifest_seeds, True),
    "cosign-layer": Target(images.legacy, images.legacy_seeds, True),
    "sigstore-bundle": Target(images.bundle, images.bundle_seeds, True, 2),
    "log-record": Target(images.log_record, images.log_record_seeds, True),
    "notary": Target(images.notary_envelope, images.notary_seeds),
    "certificate": Target(images.certificate, images.certificate_seeds),
    "trust-files": Target(images.trust_file, images.trust_file_seeds, True),
    "egress": Target(connections.egress, connections.egress_seeds),
    "upstream-reply": Target(records.upstream_reply, records.upstream_reply_seeds, True),
    "check": Target(commands.check, seeds.policy_parts, True, 4),
    "write-policy": Target(commands.apply, commands.policies_with(_WRITES), True, 3),
    "image-policy": Target(commands.apply, commands.policies_with(b"verifyImages|ImageValidating|imageReg"), True, 2),
    "manifest": Target(commands.manifest, commands.manifest_seeds, True),
    "crd": Target(commands.definition, commands.definition_seeds, True),
    "test-file": Target(commands.suite, commands.suite_seeds, True, 3),
    "audit-log": Target(commands.audit_log, commands.audit_log_seeds, True, 2),
    "audit-file": Target(commands.audit_file, commands.audit_file_seeds),
    "webhook-configuration": Target(commands.webhooks, commands.webhooks_seeds, True),
    "kubeconfig": Target(commands.kubeconfig, commands.kubeconfig_seeds, True),
    "kubeconfig-text": Target(commands.kubeconfig, commands.kubeconfig_text_seeds),
    "settings-file": Target(commands.settings_file, commands.settings_file_seeds),
    "annotation": Target(records.annotation, records.annotation_seeds, True),
    "ledger": Target(records.ledger, records.ledger_seeds, True),
    "stored-policy": Target(records.stored_policy, records.stored_policy_seeds, True),
    "report": Target(records.report, records.report_seeds, True),
    "schedule": _text_target(records.schedule, records.schedule_seeds),
    "ttl": _text_target(records.time_to_live, records.time_to_live_seeds),
    "kyverno-settings": Target(records.kyverno_settings, records.kyverno_settings_seeds, True),
    "helm-manifest": _text_target(records.helm_manifest, records.helm_manifest_seeds),
}
