"""Mutations across the two calls that the API server may make for one write.

Nothing in a review says that it is the second, and the first may have reached another replica. So the first answer
leaves a note in `metadata.selfLink`, which lasts through admission and which the API server never stores. A webhook
of ours that is called once, before the others, takes away any note that the requester sent.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Final, NamedTuple

import orjson

from proxy.engine.step import Step
from proxy.model.request import Request
from proxy.model.result import Result
from proxy.model.rule import Rule
from proxy.model.webhook_path import FailurePolicy
from proxy.review.notes import NOTE_FIELD, NOTE_PREFIX, note_text, without_note
from proxy.rules.patch.footprint import Mending, digest, footprint_of
from proxy.rules.patch.json_patch import same
from proxy.values.json import Json, map_at

BEGIN_PATH: Final = "/begin"
DRY_RUN_PATH: Final = "/dry-run"
_SECOND_ROUND: Final = " "
"""Ends the note of a dry run once every webhook has had its first call."""

Mutate = Callable[[Sequence[Step], Request], Awaitable[tuple[list[Result], Json]]]


class FirstCall(NamedTuple):
    """One webhook's entry in the note."""

    uid: str
    seed: str
    arrival_time: float
    applied: list[str]
    """The rules that changed the object."""
    outcome: str
    """For a dry run, the digest of the object that it left."""
    footprint: Json
    calls_due: int = 1
    """For a dry run, the calls that the second round will bring. Two webhooks of one lane may match a status."""


async def mutate_once(
    mutate: Mutate, steps: Sequence[Step], request: Request, lane: FailurePolicy | None
) -> tuple[list[Result], Json]:
    """Like `mutate`, but a second call for the same write repeats nothing that the first did."""
    note = _read_note(request.object)
    ending = _SECOND_ROUND if note_text(request.object).endswith(_SECOND_ROUND) else ""
    # One write can come through a webhook for each lane and each version.
    webhook = f"{lane.name if lane else ''}/{request.version}"
    bare = without_note(request.object)
    if webhook in note:
        first = FirstCall(*note[webhook])
        results, mutated = await _mutate_again(mutate, steps, request, bare, first)
        if request.dry_run:
            due = first.calls_due + (-1 if ending else 1)
            note[webhook] = [*first._replace(calls_due=due)]
            if not due:
                del note[webhook]
    else:
        own = request if bare is request.object else request.changed({"object": bare})
        results, mutated = await mutate(steps, own)
        if mutated is request.object:
            return results, mutated
        mutated = without_note(mutated)  # No policy may write a note for a webhook that comes later.
        repeatable = all(step.rule.facts.idempotent for step in steps)
        if not repeatable and (footprint := footprint_of(bare, mutated)) is not None:
            applied = [_name(rule) for rule, outcome, _ in results if outcome.patched]
            outcome = digest(mutated) if request.dry_run else ""
            note[webhook] = [*FirstCall(own.uid, own.seed(), own.arrival_time(), applied, outcome, footprint)]
    return results, _with_note(mutated, NOTE_PREFIX + orjson.dumps(note).decode() + ending) if note else mutated


async def _mutate_again(
    mutate: Mutate, steps: Sequence[Step], request: Request, current: Json, first: FirstCall
) -> tuple[list[Result], Json]:
    if first.outcome and first.outcome == digest(current):
        return [], current
    steps = [_chosen_before(step, first.applied) for step in steps]

    async def rerun(resource: Json) -> tuple[list[Result], Json]:
        again = request.changed({"object": resource, "uid": first.uid})
        again.resume(first.seed, first.arrival_time)
        results, mutated = await mutate(steps, again)
        return [result for result in results if not _is_misfit(result, first.applied)], without_note(mutated)

    results, wanted = await rerun(current)
    mending = Mending()
    mended = mending.mend(current, wanted, first.footprint)
    if mending.doubtful:
        # A doubtful change stands only if one more run has nothing to add to it.
        later_results, later = await rerun(mended)
        results += [result for result in later_results if result.denies and not any(each.denies for each in results)]
        trial = Mending()
        trial.mend(mended, later, first.footprint)
        mended = Mending(unsettled=trial.doubtful).mend(current, wanted, first.footprint)
    return results, current if same(mended, current) else mended


def _chosen_before(step: Step, applied: list[str]) -> Step:
    """Under `applyRules: One`, a rule whose work is done must not give the next its turn."""
    if not step.otherwise:
        return step
    chosen = next((each for each in (step, *step.otherwise) if _name(each.rule) in applied), None)
    return step if chosen is None else Step(chosen.rule, chosen.run)


def _name(rule: Rule) -> str:
    return f"{rule.policy.key}/{rule.name}"


def _is_misfit(result: Result, applied: list[str]) -> bool:
    """A patch need not fit its own result, as when it moves a field. Any other error still counts."""
    rule, outcome, _ = result
    return outcome.misfit and not rule.facts.idempotent and _name(rule) in applied


def with_note_touched(resource: Json) -> Json:
    """A dry run is not stored, so its note would show. This change has us called again, and we then remove it."""
    text = note_text(resource)
    return _with_note(resource, text + _SECOND_ROUND) if text else resource


def _read_note(resource: Json) -> dict[str, Json]:
    text = note_text(resource)
    return dict(orjson.loads(text.removeprefix(NOTE_PREFIX))) if text else {}


def _with_note(resource: Json, text: str) -> Json:
    """The options of a CONNECT have no metadata, and the API server drops the note from them."""
    return {**resource, "metadata": {**map_at(resource, "metadata"), NOTE_FIELD: text}}


NOTE_EDITS: Final = {BEGIN_PATH: without_note, DRY_RUN_PATH: with_note_touched}
"""By the rest of a path under /mutate."""
