"""GeneratingPolicy and NamespacedGeneratingPolicy."""

from collections.abc import Callable, Iterator
from typing import Final

from proxy.documents.fields import Field
from proxy.lang.cel.library.export import to_json
from proxy.model.errors import EvaluationError, LookupFailed
from proxy.model.lookup import LookupFailure
from proxy.model.result import Outcome, Status
from proxy.model.rule import Body, Phase, Policy
from proxy.model.scope import Reader, Scope
from proxy.model.writes import Wanted, WantedObject, WriteFacts
from proxy.policy.cel.builder import CelPolicyBuilder, Recipe
from proxy.policy.cel.conditions import MatchConditions
from proxy.policy.cel.expressions import Expression, Expressions
from proxy.policy.cel.generated_kinds import note_generated_kinds
from proxy.policy.cel.library.generator import generator_functions
from proxy.policy.cel.templates import Template
from proxy.policy.cel.validations import Validations
from proxy.policy.match.constraints import ConstraintMatcher
from proxy.policy.metadata import check_envelope
from proxy.policy.options import CompileOptions
from proxy.policy.writes.fetched import FetchedObjects, each_object, not_found
from proxy.policy.writes.objects import check_written_data, copy_of, generating, placed
from proxy.policy.writes.rule import UNREADABLE, answering, refuse_in_sidecar, with_request_needs
from proxy.policy.writes.stored import StoredObjects
from proxy.values.json import Json, text_at

_FIELDS: Final = (
    *("matchConstraints", "matchConditions", "variables", "generate", "evaluation"),
    *("auditAnnotations", "useServerSideApply", "webhookConfiguration"),
)
_SWITCHES: Final = ("admission", "synchronize", "generateExisting", "orphanDownstreamOnPolicyDelete")

_Generator = Callable[[Scope], list[tuple[str, Json]]]
"""Gives namespaces, each with its objects. An empty namespace leaves an object the one that it names."""


def compile_generating_policy(document: Json, options: CompileOptions) -> Policy:
    draft = CelPolicyBuilder(document, options)
    draft.env.access.always_read_live()
    facts, recipe = UNREADABLE, None
    with draft.noting_problems():
        check_envelope(document)
        refuse_in_sidecar(draft.spec.only(*_FIELDS), options)
        facts, recipe = _read_facts(draft.spec), _recipe(draft)
    match = ConstraintMatcher([draft.constraints()], draft.policy.namespace)
    draft.add_write_rule(Phase.GENERATE, match, recipe, UNREADABLE if draft.policy.problems else facts)
    return draft.finish()


def _read_facts(spec: Field) -> WriteFacts:
    evaluation = spec["evaluation"].only(*_SWITCHES, "skipBackgroundRequests")
    enabled = {name: evaluation[name].only("enabled")["enabled"].flag(name == "admission") for name in _SWITCHES}
    facts = WriteFacts(
        synchronize=enabled["synchronize"],
        on_requests=enabled["admission"],
        on_existing=enabled["generateExisting"],
        orphans=enabled["orphanDownstreamOnPolicyDelete"],
        follows_trigger=enabled["synchronize"],
        skips_own_writes=evaluation["skipBackgroundRequests"].flag(True),
        server_side_apply=spec["useServerSideApply"].flag(),
    )
    return with_request_needs(facts, spec.value)


def _recipe(draft: CelPolicyBuilder) -> Recipe:
    spec, stored = draft.spec, StoredObjects(draft.env)
    expressions = Expressions(draft.env, functions=generator_functions(stored.tenant))
    expressions.declare_variables(spec["variables"])
    conditions = MatchConditions(spec["matchConditions"], expressions)
    if not spec["generate"].value:
        raise spec["generate"].error("at least one entry is required")
    entries = [_read_entry(entry, expressions) for entry in spec["generate"]]
    annotations = Validations(Field(None), spec["auditAnnotations"], expressions)
    documents = [document for entry in entries if isinstance(entry, Template) for document in entry.documents]
    note_generated_kinds(spec, documents, draft.env)

    def build() -> Body:
        generators = [each for entry in entries for each in _generators(entry, stored.tenant)]
        return answering(conditions.guard(_body(generators, annotations.body(annotations_must_work=True), stored)))

    return build


def _read_entry(entry: Field, expressions: Expressions) -> Expression | Template:
    if bool(entry.only("expression", "template")["expression"].value) == bool(entry["template"]):
        raise entry.error("an entry needs exactly one of expression and template")
    return (
        Template(entry["template"], expressions) if entry["template"] else expressions.check(entry["expression"], bool)
    )


def _generators(entry: Expression | Template, tenant: str) -> list[_Generator]:
    def rendering(read: Reader) -> _Generator:
        def render(scope: Scope) -> list[tuple[str, Json]]:
            document = read(scope)
            return [(text_at(document, "metadata", "namespace") or tenant, document)]

        return render

    if isinstance(entry, Template):
        return list(map(rendering, entry.readers()))
    evaluate, label = entry.reader(boolean=True), entry.label

    def apply(scope: Scope) -> list[tuple[str, Json]]:
        try:
            evaluate(scope)
        except EvaluationError as error:
            error.within(label)
            raise
        return scope.run.take_generated()

    return [apply]


def _body(generators: list[_Generator], annotate: Body, stored: StoredObjects) -> Body:
    def run(scope: Scope) -> Outcome:
        try:
            objects = [each for generate in generators for each in _wanted(scope, generate, stored)]
        except LookupFailed as error:
            if error.failure is not LookupFailure.NOT_FOUND:
                raise
            return Outcome(Status.ERROR, error.kind, cause=error.cause, wanted=Wanted(missing=not_found(scope)))
        outcome, noted = generating(objects), annotate(scope)
        return outcome if noted is None else outcome._replace(annotations=noted.annotations)

    return run


def _wanted(scope: Scope, generate: _Generator, stored: StoredObjects) -> Iterator[WantedObject]:
    """An object that was fetched and left as it is counts as a clone, and so does the trigger."""
    batches, marks = scope.traced(generate)
    fetched = FetchedObjects(scope)
    for namespace, objects in batches:
        for value in each_object(scope, objects):
            name = text_at(value, "metadata", "name")
            trigger_type = (text_at(value, "apiVersion"), text_at(value, "kind")) if value is scope.object else None
            if source_type := fetched.type_of(value) or trigger_type:
                kind = stored.served(scope, *source_type)
                yield from copy_of(scope, stored, kind, namespace, name, kind.typed(value))
                continue
            if not (text_at(value, "apiVersion") and text_at(value, "kind")):
                raise EvaluationError("an object to generate needs an apiVersion and a kind")
            kind = stored.served(scope, value["apiVersion"], value["kind"])
            check_written_data(kind, marks)
            home = namespace or text_at(value, "metadata", "namespace")
            yield WantedObject(placed(scope, stored, kind, home, name, to_json(scope, value)))
