"""Container image references, completed as Kyverno completes them."""

import re
from functools import lru_cache
from typing import Final, NamedTuple

DEFAULT_REGISTRY: Final = "docker.io"
DOCKER_HUB: Final = "index.docker.io"
"""The host that serves it."""

_LONGEST_PATH: Final = 255
_LONGEST_REFERENCE: Final = 1024
_DIGEST_LENGTHS: Final = {"sha256": 64, "sha384": 96, "sha512": 128}
_LABEL: Final = r"[a-zA-Z0-9]++(?:-++[a-zA-Z0-9]++)*+"
_SEGMENT: Final = r"[a-z0-9]++(?:(?:__|[._]|-++)[a-z0-9]++)*+"
_REFERENCE: Final = re.compile(
    rf"(?:((?:{_LABEL}(?:\.{_LABEL})*+|\[[a-fA-F0-9:]++\])(?::[0-9]++)?)/)?({_SEGMENT}(?:/{_SEGMENT})*+)"
    r"(?::(\w[\w.-]{0,127}))?(?:@(\w++:[0-9a-f]++))?",
    re.ASCII,
)


class Image(NamedTuple):
    registry: str
    path: str
    name: str
    tag: str
    """`latest` when the reference has neither tag nor digest."""
    digest: str
    reference: str
    """With the digest if there is one, and otherwise with the tag."""
    reference_with_tag: str


def parse_image(text: str) -> Image:
    """Raises ValueError, whose text does not quote the reference."""
    if len(text) > _LONGEST_REFERENCE:
        raise ValueError(f"an image reference has at most {_LONGEST_REFERENCE} characters")
    return _parse(text)


@lru_cache(maxsize=2048)
def _parse(text: str) -> Image:
    first, slash, _ = text.partition("/")
    if not slash or not ("." in first or ":" in first or first == "localhost" or first != first.lower()):
        text = f"{DEFAULT_REGISTRY}/{text}"
    found = _REFERENCE.fullmatch(text)
    if found is None:
        lower_case_fits = _REFERENCE.fullmatch(text.lower())
        raise ValueError("repository name must be lowercase" if lower_case_fits else "invalid reference format")
    registry, path, tag, digest = found.groups("")
    if len(path) > _LONGEST_PATH:
        raise ValueError(f"repository name must not be more than {_LONGEST_PATH} characters")
    if digest:
        algorithm, _, checksum = digest.partition(":")
        if _DIGEST_LENGTHS.get(algorithm) != len(checksum):
            raise ValueError("invalid digest")
    elif not tag:
        tag = "latest"
    repository = f"{registry}/{path}" if registry else path
    with_tag = f"{repository}:{tag}"
    reference = f"{repository}@{digest}" if digest else with_tag
    return Image(registry, path, path.rpartition("/")[2], tag, digest, reference, with_tag)
