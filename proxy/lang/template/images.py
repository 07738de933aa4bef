"""The `images` variable: the parsed image of each container."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.values.json import MISSING, Json, dig, text_at
from proxy.values.kubernetes.workloads import CONTAINER_LISTS, TEMPLATE_PATHS

if TYPE_CHECKING:
    from proxy.values.kubernetes.image import Image


def images_of(subject: Json, scope: Scope) -> Json:
    template = TEMPLATE_PATHS.get(text_at(subject, "kind"))
    if template is None or type(spec := dig(subject, *template, "spec")) is not dict:
        return MISSING
    images: dict[str, dict[str, Json]] = {}
    parse = _import_parser()
    for group in CONTAINER_LISTS:
        if type(containers := spec.get(group)) is not list:
            continue
        place, found = "/".join(("", *template, "spec", group)), {}
        for index, container in enumerate(containers):
            scope.spend(5)
            text = container.get("image") if type(container) is dict else None
            if type(text) is str and (text := text.strip()):
                try:
                    image = parse(text)
                except ValueError as error:
                    raise EvaluationError("a container has an invalid image", str(error)) from None
                name = container.get("name")
                found[name if type(name) is str else ""] = _parts(image, f"{place}/{index}/image")
        if found:
            images[group] = found
    return images or MISSING


def _parts(image: "Image", pointer: str) -> dict[str, str]:
    registry, path, name, tag, digest, reference, reference_with_tag = image
    parts = {"registry": registry, "name": name, "path": path} if registry else {"name": name, "path": path}
    if tag:
        parts["tag"] = tag
    if digest:
        parts["digest"] = digest
    parts["reference"], parts["referenceWithTag"], parts["jsonPointer"] = reference, reference_with_tag, pointer
    return parts


@cache
def _import_parser() -> "Callable[[str], Image]":
    from proxy.values.kubernetes.image import parse_image  # Few policies read `images`.

    return parse_image
