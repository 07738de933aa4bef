"""The `images` variable: the parsed image of each container."""

from typing import Final

from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.values.json import MISSING, Json, list_at, text_at
from proxy.values.kubernetes.workloads import CONTAINER_LISTS, TEMPLATE_PATHS

_PARTS: Final = ("registry", "name", "path", "tag", "digest", "reference")


def images_of(subject: Json, scope: Scope) -> Json:
    template = TEMPLATE_PATHS.get(text_at(subject, "kind"))
    if template is None:
        return MISSING
    images: dict[str, dict[str, Json]] = {}
    for group in CONTAINER_LISTS:
        path = (*template, "spec", group)
        for index, container in enumerate(list_at(subject, *path)):
            scope.spend(10)
            if image := text_at(container, "image").strip():
                pointer = f"/{'/'.join(path)}/{index}/image"
                images.setdefault(group, {})[text_at(container, "name")] = {**_parts(image), "jsonPointer": pointer}
    return images or MISSING


def _parts(text: str) -> dict[str, str]:
    from proxy.values.kubernetes.image import parse_image  # Few policies read `images`.

    try:
        image = parse_image(text)
    except ValueError as error:
        raise EvaluationError("a container has an invalid image", str(error)) from None
    parts = {name: getattr(image, name) for name in _PARTS} | {"referenceWithTag": image.reference_with_tag}
    return {name: part for name, part in parts.items() if part}
