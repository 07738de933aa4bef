"""Registry data for the `imageRegistry` entry and for CEL, which name the same things differently."""

from collections.abc import Callable
from typing import Final

from proxy.lang.template.placeholders import shown
from proxy.model.errors import ImageDenied
from proxy.model.images import ImageMetadata
from proxy.model.scope import Scope
from proxy.policy.images.references import Reference
from proxy.policy.images.registry_access import RegistryAccess, located
from proxy.values.json import Json

NAME_FIELDS: Final = frozenset({"image", "resolvedImage", "registry", "repository", "identifier", "tag", "digest"})
"""They tell nothing but the reference and its digest, so they are never hidden, and may enter a patch."""

Shaper = Callable[[str, Reference, str, ImageMetadata | None], Json]


def read_image_data(
    scope: Scope, access: RegistryAccess, text: str, marks: int, max_age: float, shape: Shaper, *, only_names: bool
) -> Json:
    """`marks` are those of the reference."""
    try:
        reference = located(text.strip())
        repository = access.repository(scope, reference)
        digest = access.digest(scope, repository, reference, max_age)
        return shape(text, reference, digest, None if only_names else access.metadata(scope, repository, digest))
    except ImageDenied as denial:
        raise ImageDenied(f"failed to fetch image {shown(text, marks)}: {denial.message}") from None


def classic_shape(text: str, reference: Reference, digest: str, metadata: ImageMetadata | None) -> Json:
    data: Json = _names(text, reference) | {
        "resolvedImage": f"{reference.name}@{digest}",
        "identifier": reference.image.digest or reference.image.tag,
    }
    if metadata is not None:
        data |= {"manifest": metadata.manifest, "configData": metadata.config, "manifestList": metadata.image_index}
    return data


def cel_shape(text: str, reference: Reference, digest: str, metadata: ImageMetadata | None) -> Json:
    tag = reference.image.tag
    resolved = f"{reference.name}{f':{tag}' if tag else ''}@{digest}"
    data: Json = _names(text, reference) | {"resolvedImage": resolved, "digest": digest} | ({"tag": tag} if tag else {})
    if metadata is not None:
        data |= {"manifest": metadata.manifest, "config": metadata.config}
        data |= {"imageIndex": metadata.image_index} if metadata.image_index else {}
    return data


def _names(text: str, reference: Reference) -> dict[str, str]:
    return {"image": text, "registry": reference.registry, "repository": reference.path}
