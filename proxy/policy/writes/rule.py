"""What every rule that writes has in common, whatever it writes."""

from dataclasses import replace
from typing import Final

from proxy.documents.fields import Fault, Field
from proxy.model.result import Outcome, Status
from proxy.model.rule import Body
from proxy.model.scope import Scope
from proxy.model.taint import HIDDEN
from proxy.model.writes import NOTHING_WANTED, Wanted, WriteFacts
from proxy.policy.options import CompileOptions
from proxy.policy.request_needs import reads_old_object, reads_requester
from proxy.values.json import Json

UNREADABLE: Final = WriteFacts(orphans=True)
"""The facts of a rule with a mistake in it. They give no reason to delete anything."""
DELETES: Final = Outcome(Status.PASS, "would be deleted", wanted=Wanted(deletes=True))


def refuse_in_sidecar(field: Field, options: CompileOptions) -> None:
    if options.sidecar_namespace:
        raise field.error("a sidecar only judges requests, and writes no objects", Fault.UNSUPPORTED)


def answering(body: Body) -> Body:
    """A skip by the rule's own conditions says that nothing is wanted. That of an exception, further out, does not."""

    def run(scope: Scope) -> Outcome | None:
        if scope.request.resource == "secrets":
            scope.run.mark(HIDDEN)  # An error may quote the trigger, and here no requester is the reader.
        outcome = body(scope)
        if outcome is not None and outcome.status is Status.SKIP and outcome.wanted is None:
            return outcome._replace(wanted=NOTHING_WANTED)
        return outcome

    return run


def with_request_needs(facts: WriteFacts, written: Json) -> WriteFacts:
    return replace(
        facts,
        needs_requester=facts.needs_requester or reads_requester(written),
        needs_old_object=reads_old_object(written),
    )


def deletion_facts(spec: Field) -> WriteFacts:
    from proxy.values.kubernetes.schedule import parse_schedule  # Only these rules need the cron library.

    schedule = spec["schedule"].required()
    try:
        parse_schedule(schedule.text())
    except ValueError as error:
        raise schedule.error(str(error)) from None
    propagation = spec["deletionPropagationPolicy"]
    return WriteFacts(
        on_requests=False,
        schedule=schedule.text(),
        propagation=propagation.choice("Foreground", "Background", "Orphan") if propagation else "",
    )
