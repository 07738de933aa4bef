"""Image references as a registry knows them, and the patterns that select them."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Final, NamedTuple

from proxy.signatures.docker_config import canonical_registry
from proxy.values.kubernetes.image import DEFAULT_REGISTRY, DOCKER_HUB, Image, parse_image
from proxy.values.wildcard import has_wildcard, matches

_LIBRARY: Final = "library/"


class Reference(NamedTuple):
    image: Image
    """As Kyverno completes it."""
    registry: str
    path: str

    @property
    def name(self) -> str:
        return f"{self.registry}/{self.path}"

    def __str__(self) -> str:
        """With the tag too, by which a developer knows an image that has been pinned."""
        image = self.image
        return f"{image.reference_with_tag}@{image.digest}" if image.tag and image.digest else image.reference


@lru_cache(maxsize=2048)
def locate(text: str) -> Reference:
    """Raises ValueError, whose text does not quote the reference."""
    image = parse_image(text)
    registry = canonical_registry(image.registry or DEFAULT_REGISTRY)
    is_official = registry == DOCKER_HUB and "/" not in image.path
    return Reference(image, registry, _LIBRARY + image.path if is_official else image.path)


def written_registries(patterns: Iterable[str]) -> frozenset[str]:
    """The hosts that these spell out. A `*` crosses `/`, so what a pattern matches does not tell its host."""
    starts = (pattern.partition("/") for pattern in patterns)
    return frozenset(canonical_registry(host) for host, slash, _ in starts if slash and not has_wildcard(host))


@lru_cache(maxsize=2048)
def selects(patterns: tuple[str, ...], reference: Reference) -> bool:
    """No other spelling of the same image gets round a pattern, and neither does a digest in place of a tag."""
    image = reference.image
    endings = [ending for ending in (f":{image.tag}", f"@{image.digest}") if len(ending) > 1]
    for name in _spellings(reference):
        for pattern in {*patterns, *map(_with_lower_host, patterns)}:
            if any(matches(pattern, name + ending) for ending in endings):
                return True
            if not image.tag and "@" not in pattern and matches(_without_tag(pattern), name):
                return True
    return False


def skips(patterns: Sequence[str], reference: Reference) -> bool:
    """A runtime ignores the tag beside a digest, so such a tag excuses nothing."""
    image = reference.image
    name = f"{image.registry}/{image.path}"
    return any(
        matches(each, image.reference) or (each.endswith(":*") and matches(each[:-2], name)) for each in patterns
    )


def _with_lower_host(pattern: str) -> str:
    host, slash, rest = pattern.partition("/")
    return f"{host.lower()}/{rest}" if slash else pattern


def _without_tag(pattern: str) -> str:
    name, colon, tag = pattern.rpartition(":")
    return name if colon and "/" not in tag else ""


def _spellings(reference: Reference) -> set[str]:
    image, registry, path = reference
    hosts, paths = {image.registry, registry, canonical_registry(registry.replace(".:", ":").rstrip("."))}, {path}
    if DOCKER_HUB in hosts:
        hosts.add(DEFAULT_REGISTRY)
        paths |= {image.path, path.removeprefix(_LIBRARY)}
    hosts |= {f"{host}:443" for host in hosts if ":" not in host}
    return {f"{host}/{each}" for host in hosts for each in paths}
