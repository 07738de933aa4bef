"""The `images` variable: the parsed image of each container."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.values.json import MISSING, Json, dig, list_at, text_at
from proxy.values.kubernetes.workloads import CONTAINER_LISTS, TEMPLATE_PATHS

if TYPE_CHECKING:
    from proxy.values.kubernetes.image import Image


def images_of(subject: Json, scope: Scope) -> Json:
    template = TEMPLATE_PATHS.get(text_at(subject, "kind"))
    if template is None:
        return MISSING
    images: dict[str, dict[str, Json]] = {}
    spec, parse = dig(subject, *template, "spec"), _import_parser()
    for group in CONTAINER_LISTS if type(spec) is dict else ():
        if group not in spec:
            continue
        place = "/".join(("", *template, "spec", group))
        for index, container in enumerate(list_at(spec, group)):
            scope.spend(10)
            if text := text_at(container, "image").strip():
                try:
                    image = parse(text)
                except ValueError as error:
                    raise EvaluationError("a container has an invalid image", str(error)) from None
                images.setdefault(group, {})[text_at(container, "name")] = _parts(image, f"{place}/{index}/image")
    return images or MISSING


def _parts(image: "Image", pointer: str) -> dict[str, str]:
    parts = {
        "registry": image.registry,
        "name": image.name,
        "path": image.path,
        "tag": image.tag,
        "digest": image.digest,
        "reference": image.reference,
        "referenceWithTag": image.reference_with_tag,
        "jsonPointer": pointer,
    }
    for optional in ("registry", "tag", "digest"):
        if not parts[optional]:
            del parts[optional]
    return parts


@cache
def _import_parser() -> "Callable[[str], Image]":
    from proxy.values.kubernetes.image import parse_image  # Few policies read `images`.

    return parse_image
