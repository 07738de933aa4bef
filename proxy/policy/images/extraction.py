"""Where an object holds its images, and the object with other images in those places."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Final, NamedTuple

from proxy.documents.fields import Field, FieldPath
from proxy.lang.jmespath.compiler import compile_query
from proxy.lang.jmespath.errors import ExpressionError
from proxy.model.errors import EvaluationError, ImageDenied
from proxy.model.scope import Scope
from proxy.values.json import EMPTY, Json, dig, list_at, text_at
from proxy.values.kubernetes.workloads import CONTAINER_LISTS, TEMPLATE_PATHS

IMAGE_GROUPS: Final = (*CONTAINER_LISTS, "imageVolumes")
MOST_IMAGES: Final = 64
"""Different ones that a rule reads from registries for one object."""

_SPEC_PATHS: Final = {kind: (*template, "spec") for kind, template in TEMPLATE_PATHS.items()}


class FoundImage(NamedTuple):
    text: str
    place: FieldPath
    group: str
    key: str
    is_verbatim: bool = True
    """Whether the place holds the text itself, so that a digest can be added there."""


class _Extractor(NamedTuple):
    steps: tuple[str, ...]
    value: str
    key: str
    group: str
    query: Callable[[Json, Scope], Json] | None


def pod_spec(subject: Json) -> Mapping[str, Json]:
    """Empty for a kind that holds no Pod."""
    kind = subject.get("kind") if type(subject) is dict else None
    if type(kind) is not str or kind not in _SPEC_PATHS:
        return EMPTY
    for step in _SPEC_PATHS[kind]:  # `map_at` is written out, as each review that verifies comes here twice.
        if type(subject := subject.get(step)) is not dict:
            return EMPTY
    spec: Mapping[str, Json] = subject
    return spec


def container_images(subject: Json, scope: Scope) -> list[FoundImage]:
    found, spec = [], pod_spec(subject)
    for group in CONTAINER_LISTS:
        if type(containers := spec.get(group)) is list:
            path = _SPEC_PATHS[subject["kind"]]
            for index, container in enumerate(scope.each(containers)):
                text = container.get("image") if type(container) is dict else None
                if type(text) is str and (text := text.strip()):
                    found.append(FoundImage(text, (*path, group, index, "image"), group, str(container.get("name"))))
    return found + _volume_images(subject, spec, scope) if "volumes" in spec else found


def _volume_images(subject: Json, spec: Mapping[str, Json], scope: Scope) -> list[FoundImage]:
    """A container can run whatever such a volume holds, so its image needs the same proof."""
    found = []
    for index, volume in enumerate(scope.each(list_at(spec, "volumes"))):
        if type(volume) is dict and "image" in volume and (text := text_at(volume, "image", "reference").strip()):
            place: FieldPath = (*_SPEC_PATHS[subject["kind"]], "volumes", index, "image", "reference")
            found.append(FoundImage(text, place, "imageVolumes", str(volume.get("name"))))
    return found


def _container_texts(subject: Json, scope: Scope) -> list[str]:
    texts, spec = [], pod_spec(subject)
    for group in CONTAINER_LISTS:
        if type(containers := spec.get(group)) is list:
            for container in scope.each(containers):
                if type(container) is dict and type(text := container.get("image")) is str and (text := text.strip()):
                    texts.append(text)
    if "volumes" in spec:
        texts += [each.text for each in _volume_images(subject, spec, scope)]
    return texts


class ImageExtractors:
    """A rule's `imageExtractors`. Those of a kind replace the built-in ones."""

    def __init__(self, field: Field) -> None:
        self._by_kind = {kind: list(map(_extractor, field[kind])) for kind in field.mapping()}

    def find(self, subject: Json, scope: Scope) -> list[FoundImage]:
        extractors = self._by_kind and self._by_kind.get(text_at(subject, "kind"))
        if not extractors:
            return container_images(subject, scope)
        return [found for each in extractors for found in _extracted(each, subject, (), each.steps, scope)]

    def changed_texts(self, scope: Scope) -> list[str]:
        """Of the `changed` images. The usual review creates a Pod, and can do without their places."""
        if self._by_kind or scope.request.old_object is not None:
            return [each.text for each in changed(self.find(scope.object, scope), self.find, scope)]
        return _container_texts(scope.object, scope)


def changed(
    images: list[FoundImage], find: Callable[[Json, Scope], list[FoundImage]], scope: Scope
) -> list[FoundImage]:
    """Those that the stored object does not have in the same place. To pin the others would restart containers."""
    if not images or scope.request.old_object is None:
        return images
    before = {(each.place, each.text) for each in find(scope.request.old_object, scope)}
    return [each for each in images if (each.place, each.text) not in before]


def check_count(count: int) -> None:
    if count > MOST_IMAGES:
        raise ImageDenied(f"failed to verify images: the object has more than {MOST_IMAGES} different ones to verify")


def with_texts(value: Json, texts: Mapping[FieldPath, str]) -> Json:
    """A copy with these texts in their places. It shares all else, and copies each container once."""
    if () in texts:
        return texts[()]
    inner: dict[str | int, dict[FieldPath, str]] = {}
    for place, text in texts.items():
        inner.setdefault(place[0], {})[place[1:]] = text
    copy: Json = {} if value is None else value.copy()
    for step, rest in inner.items():
        copy[step] = with_texts(copy.get(step) if type(step) is str else copy[step], rest)
    return copy


def _extractor(field: Field) -> _Extractor:
    field.only("path", "value", "key", "name", "jmesPath")
    steps = [step.strip() for step in field["path"].required().text().split("/") if step.strip()]
    if not (steps or field["value"].text()):
        raise field["path"].error("it names no field")
    value = field["value"].text() or steps.pop()
    try:
        query = compile_query(field["jmesPath"].text()) if field["jmesPath"].text() else None
    except ExpressionError as error:
        raise field["jmesPath"].error(f"invalid expression: {error}") from None
    return _Extractor(tuple(steps), value, field["key"].text(), field["name"].text() or "custom", query)


def _extracted(
    extractor: _Extractor, value: Json, place: FieldPath, steps: Sequence[str], scope: Scope
) -> Iterator[FoundImage]:
    if steps:
        for step, child in _children(value, steps[0], scope):
            yield from _extracted(extractor, child, (*place, step), steps[1:], scope)
        return
    for step, text in _children(value, extractor.value, scope):
        if type(text) is not str or not text.strip():
            continue
        if extractor.query is not None:
            try:
                text = extractor.query(text, scope)
            except EvaluationError:
                text = None
            if type(text) is not str:
                raise ImageDenied("failed to extract images: the jmesPath of an extractor gave no text")
        pointer = "".join(f"/{each}" for each in (*place, step))
        key = str(dig(value, extractor.key) or pointer) if extractor.key else pointer
        yield FoundImage(text.strip(), (*place, step), extractor.group, key, extractor.query is None)


def _children(value: Json, step: str, scope: Scope) -> Iterator[tuple[str | int, Json]]:
    if step == "*" and type(value) is list:
        yield from enumerate(scope.each(value))
    elif step == "*" and type(value) is dict:
        yield from scope.each(value.items())
    elif type(value) is dict and step in value:
        yield step, value[step]
    elif type(value) is list and step.isascii() and step.isdigit() and int(step) < len(value):
        yield int(step), value[int(step)]
