"""The resource that serves a kind, for where discovery cannot be asked."""

from typing import Final

_SIBILANTS: Final = ("s", "x", "z", "ch", "sh")


def regular_plural(kind: str) -> str:
    word = kind.lower()
    if word.endswith(_SIBILANTS):
        return f"{word}es"
    if word.endswith("y") and word[-2:-1] not in "aeiou":
        return f"{word[:-1]}ies"
    return f"{word}s"


def plural_of(kind: str) -> str:
    """Exact for the kinds of Kubernetes and Kyverno. A CRD may choose any plural."""
    return "endpoints" if kind == "Endpoints" else regular_plural(kind)


def likely_plurals(kind: str) -> list[str]:
    """For a custom kind, the likeliest first. One that ends like a plural may be its own."""
    word = kind.lower()
    return [regular_plural(kind), *([word] if word.endswith(_SIBILANTS) else [])]


def custom_plurals(kind: str) -> list[str]:
    """The irregular plurals that authors of CRDs choose, for telling which kind a policy means by one."""
    word = kind.lower()
    return [f"{word}s", f"{word}es", *([word] if word.endswith("s") else [])]


def possible_plurals(kind: str) -> tuple[str, ...]:
    """Every spelling to try against a resource that is known. `kind` may hold wildcards."""
    word = kind.lower()
    return f"{word}s", f"{word}es", f"{word[:-1]}ies", word
