"""Kyverno's library of image names."""

from dataclasses import dataclass
from typing import ClassVar, Final

from proxy.lang.cel.library.conversions import cannot_convert
from proxy.lang.cel.library.network import succeeds
from proxy.lang.cel.overloads import Library
from proxy.values.kubernetes.image import DEFAULT_REGISTRY, DOCKER_HUB, parse_image

LIBRARY: Final = Library()


@dataclass(frozen=True, slots=True)
class ImageReference:
    cel_name: ClassVar[str] = "kyverno.image"

    registry: str
    repository: str
    tag: str
    digest: str


@LIBRARY.define("image parseImageReference", str, returns=ImageReference)
def _image(text: str) -> ImageReference:
    """Unlike the `images` variable of classic rules, this names Docker Hub in full."""
    try:
        image = parse_image(text)
    except ValueError:
        raise cannot_convert(text, "an image reference") from None
    registry = DOCKER_HUB if image.registry in (DEFAULT_REGISTRY, "") else image.registry
    repository = f"library/{image.path}" if registry == DOCKER_HUB and "/" not in image.path else image.path
    return ImageReference(registry, repository, image.tag, image.digest)


LIBRARY.add("isImage", (str,), bool, succeeds(_image))
LIBRARY.add(".registry", (ImageReference,), str, lambda image: image.registry)
LIBRARY.add(".repository", (ImageReference,), str, lambda image: image.repository)
LIBRARY.add(".tag", (ImageReference,), str, lambda image: image.tag)
LIBRARY.add(".digest", (ImageReference,), str, lambda image: image.digest)
LIBRARY.add(".identifier", (ImageReference,), str, lambda image: image.digest or image.tag)
LIBRARY.add(".containsDigest", (ImageReference,), bool, lambda image: bool(image.digest))
