"""The two bodies of a `verifyImages` rule: one verifies and pins, and the other verifies what will be stored."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Final, NamedTuple

from proxy.documents.fields import Field, FieldError, FieldPath, Problem
from proxy.lang.template.masking import REQUESTERS
from proxy.lang.template.placeholders import shown
from proxy.model.errors import ImageDenied, LookupFailed
from proxy.model.result import PASS, Outcome, Status
from proxy.model.rule import Body
from proxy.model.scope import Scope
from proxy.policy.classic.images.prepared import PreparedQuestions
from proxy.policy.classic.images.statements import image_variable
from proxy.policy.classic.images.verification import ImageVerification, patterns_of
from proxy.policy.environment import Environment
from proxy.policy.images.extraction import MOST_IMAGES, FoundImage, ImageExtractors, changed, check_count
from proxy.policy.images.pinning import end_on_outage, enforces, patched, pinned_text
from proxy.policy.images.references import Reference, selects
from proxy.policy.images.registry_access import PINNED_TAG_AGE, located
from proxy.policy.images.rounds import try_each
from proxy.policy.metadata import broken_body
from proxy.values.json import Json, text_at
from proxy.values.json_text import dump_json, load_json

ANNOTATION: Final = "kyverno.io/verify-images"

_ANNOTATION_PLACE: Final = ("metadata", "annotations", ANNOTATION)
_UNCHANGED: Final = Outcome(Status.SKIP, "the update changes no image that the rule selects")
_SKIPPED: Final = Outcome(Status.SKIP, "skipImageReferences skips every image that the rule selects")


class _Task(NamedTuple):
    entry: ImageVerification
    reference: Reference


def with_extracted_images(rule: Field, env: Environment) -> Environment:
    """The rule's `images` variable follows its extractors."""
    if not rule["imageExtractors"].value:
        return env
    find = ImageExtractors(rule["imageExtractors"]).find

    def read(scope: Scope) -> Json:
        images: dict[str, dict[str, Json]] = {}
        for found in find(scope.object, scope):
            reference = _reference(found.text)
            images.setdefault(found.group, {})[found.key] = image_variable(reference, reference.image.digest)
        return images

    return env.with_names(env.names.with_entry("images", read, REQUESTERS))


class VerifyImages:
    def __init__(self, rule: Field, env: Environment) -> None:
        self._extractors = ImageExtractors(rule["imageExtractors"])
        self._find = self._extractors.find
        self._entries = [ImageVerification(field, env) for field in rule["verifyImages"]]
        self._explain = env.options.explain
        # A tenant could multiply their memory by its policies.
        self._prepared = None if self._explain or env.access.tenant else PreparedQuestions()
        actions = [each["failureAction"] for each in rule["verifyImages"] if each["failureAction"].text()]
        for action in actions:
            if action.text().lower() != actions[0].text().lower():
                raise action.error("the entries of one rule share their failureAction; split the rule")

    def verify(self, scope: Scope) -> Outcome | None:
        images = dict.fromkeys(self._extractors.changed_texts(scope))
        if self._prepared and len(images) <= MOST_IMAGES and self._prepared.all_pass(scope, images):
            return PASS
        tasks = self._tasks(images, scope)
        if not tasks:
            return self._nothing_to_verify(self._find(scope.object, scope))
        found = try_each(tasks, partial(self._check, scope, 0))
        if found.denials:
            return _denial(found.denials)
        if found.outages:
            raise found.outages[0]
        # After the outages, since one of those also keeps the rule from pinning.
        for (entry, reference), texts in tasks.items():
            if entry.demands_digest and not reference.image.digest:
                would_pin = entry.pins and all(each.is_verbatim for each in self._places(texts, scope))
                if not would_pin or enforces(scope):
                    return _missing_digest(reference)
        if self._prepared:
            self._prepare(self._prepared, images, scope)
        return PASS

    def _prepare(self, prepared: PreparedQuestions, texts: Collection[str], scope: Scope) -> None:
        for text in scope.each(texts):
            questions = [entry.questions(scope, reference) for entry, reference in self._tasks([text], scope)]
            if all(questions):
                prepared.keep(scope, text, list(filter(None, questions)))

    def pin(self, scope: Scope) -> Outcome | None:
        """It denies too. Otherwise a tag could be bad now, good for the validating rule, and so be stored unpinned."""
        try:
            tasks = self._tasks(self._extractors.changed_texts(scope), scope)
        except ImageDenied:
            return None
        # Another webhook may yet add a digest that an entry demands and does not pin.
        tasks = {task: texts for task, texts in tasks.items() if not _lacks_digest(task)}
        if not (tasks and enforces(scope)):
            return None
        found = try_each(tasks, partial(self._check, scope, PINNED_TAG_AGE))
        if found.denials:
            return _denial(found.denials)
        end_on_outage(found, scope)
        written: dict[FieldPath, str] = {}
        verified = []
        for task, digest in found.passed.items():
            if not task.entry.pins:
                continue
            image = task.reference.image
            if not image.digest:
                places = [each.place for each in self._places(tasks[task], scope) if each.is_verbatim]
                written |= dict.fromkeys(places, pinned_text(task.reference, digest))
            if task.entry.verifies:
                verified.append(f"{image.registry}/{image.path}@{digest}")
        if verified:
            written[_ANNOTATION_PLACE] = _annotation(scope, verified)
        return patched(scope, written)

    def _tasks(self, texts: Collection[str], scope: Scope) -> dict[_Task, list[str]]:
        """Each with the ways in which the object writes its image."""
        tasks: dict[_Task, list[str]] = {}
        for text in scope.each(dict.fromkeys(texts)):
            reference = _reference(text)
            for entry in self._entries:
                if entry.selects(reference) and not entry.skips(reference):
                    tasks.setdefault(_Task(entry, reference), []).append(text)
        if len(tasks) > MOST_IMAGES:
            check_count(len({task.reference for task in tasks}))
        return tasks

    def _places(self, texts: list[str], scope: Scope) -> list[FoundImage]:
        wanted = set(texts)
        return [each for each in changed(self._find(scope.object, scope), self._find, scope) if each.text in wanted]

    def _nothing_to_verify(self, images: list[FoundImage]) -> Outcome | None:
        references = []
        for found in images:
            with suppress(ImageDenied):  # The stored object may have it already.
                references.append(_reference(found.text))
        skipped = [entry.skips(each) for each in references for entry in self._entries if entry.selects(each)]
        return None if not skipped else _SKIPPED if all(skipped) else _UNCHANGED

    def _check(self, scope: Scope, tag_age: float, task: _Task) -> str:
        entry, reference = task
        image = reference.image
        if not image.digest and _lacks_digest(task):
            raise ImageDenied(_missing_digest(reference).message)
        if not entry.verifies and (image.digest or not (entry.pins and enforces(scope))):
            return image.digest
        if self._explain:
            scope.trace.append(f"image {reference}")
        try:
            return entry.check(scope, reference, tag_age)
        except ImageDenied as denial:
            raise ImageDenied(f"failed to verify image {reference}: {denial.message}") from None
        except LookupFailed as outage:
            outage.within(f"failed to verify image {reference}")
            raise


def broken_for_its_images(problem: Problem, rule: Field) -> Body:
    """A rule that cannot run is an error only for the images that it would have judged, if those can be told."""
    broken = broken_body(problem)
    try:
        find: Callable[[Json, Scope], list[FoundImage]] = ImageExtractors(rule["imageExtractors"]).find
        patterns = tuple(pattern for entry in rule["verifyImages"] for pattern in patterns_of(entry))
    except FieldError:
        return broken

    def run(scope: Scope) -> Outcome | None:
        images = scope.each(changed(find(scope.object, scope), find, scope))
        return broken(scope) if any(selects(patterns, _reference(each.text)) for each in images) else None

    return run if not any(rule[name].value for name in ("validate", "mutate", "generate")) else broken


def _reference(text: str) -> Reference:
    try:
        return located(text)
    except ImageDenied as denial:
        raise ImageDenied(f"failed to verify image {shown(text, 0)}: {denial.message}") from None


def _lacks_digest(task: _Task) -> bool:
    return task.entry.demands_digest and not (task.entry.pins or task.reference.image.digest)


def _denial(reasons: list[str]) -> Outcome:
    return Outcome(Status.FAIL, "; ".join(dict.fromkeys(reasons)))


def _missing_digest(reference: Reference) -> Outcome:
    return Outcome(Status.FAIL, f"missing digest for {reference.image.reference}")


def _annotation(scope: Scope, verified: list[str]) -> str:
    """It is only for people. What earlier rules of this review wrote is kept, and what the requester sent is not."""
    present, results = text_at(scope.object, *_ANNOTATION_PLACE), {}
    if present and present != text_at(scope.request.object, *_ANNOTATION_PLACE):
        with suppress(ValueError, FieldError):
            results = Field(load_json(present)).mapping()
    return dump_json(results | dict.fromkeys(verified, "pass"), sort_keys=True).decode()
