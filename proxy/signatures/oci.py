"""Manifests, indexes and digests."""

import hashlib
import re
from collections.abc import Mapping
from typing import Final, NamedTuple

from proxy.documents.fields import Field
from proxy.signatures.reading import Rejected, json_object, natural, reading
from proxy.values.json import EMPTY

MANIFEST_TYPES: Final = (
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)
EMPTY_TYPE: Final = "application/vnd.oci.empty.v1+json"

_DIGEST: Final = re.compile(r"sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}")
_MOST_DESCRIPTORS: Final = 1000


class Descriptor(NamedTuple):
    """Its `urls` are left out, since they are never fetched."""

    digest: str
    size: int = 0
    media_type: str = ""
    artifact_type: str = ""
    annotations: Mapping[str, str] = EMPTY
    platform: str = ""


class OciManifest(NamedTuple):
    """A manifest or an index."""

    artifact_type: str
    config: Descriptor | None
    layers: tuple[Descriptor, ...]
    manifests: tuple[Descriptor, ...]
    subject: str


def digest_of(content: bytes, like: str = "sha256:") -> str:
    algorithm = like.partition(":")[0]
    return f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"


def check_digest(content: bytes, digest: str) -> None:
    if not _DIGEST.fullmatch(digest) or digest_of(content, digest) != digest:
        raise Rejected("the registry sent content that does not match its digest")


def parse_manifest(content: bytes) -> OciManifest:
    with reading("a manifest"):
        root = json_object(content)
        if root["schemaVersion"].integer() != 2:
            raise Rejected("a manifest is not of schema version 2")
        config = _descriptor(root["config"]) if root["config"] else None
        layers, manifests = _descriptors(root["layers"]), _descriptors(root["manifests"])
        if manifests and (config or layers):
            # A runtime might read it as the one, and a policy as the other.
            raise Rejected("a manifest is both an image and an index")
        artifact_type = root["artifactType"].text() or (config.media_type if config else "")
        return OciManifest(artifact_type, config, layers, manifests, root["subject"]["digest"].text())


def default_platform(index: OciManifest) -> Descriptor:
    """linux/amd64, as in Kyverno. An index that lacks it gives its first image."""
    images = [each for each in index.manifests if each.platform != "unknown/unknown"]
    if not images:
        raise Rejected("the index lists no image")
    return next((each for each in images if each.platform == "linux/amd64"), images[0])


def _descriptors(field: Field) -> tuple[Descriptor, ...]:
    if type(field.value) is list and len(field.value) > _MOST_DESCRIPTORS:
        raise Rejected(f"a manifest has more than {_MOST_DESCRIPTORS} entries")
    return tuple(map(_descriptor, field))


def _descriptor(field: Field) -> Descriptor:
    digest, notes, platform = field["digest"].text(), field["annotations"], field["platform"]
    if not _DIGEST.fullmatch(digest):  # It becomes part of a URL.
        raise ValueError("not a digest")
    return Descriptor(
        digest,
        natural(field["size"]),
        field["mediaType"].text(),
        field["artifactType"].text(),
        {key: notes[key].text() for key in notes.mapping()},
        f"{platform['os'].text()}/{platform['architecture'].text()}",
    )
