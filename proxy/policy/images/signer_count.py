"""Counting attestors so that one signer stands for only one, though several may accept their signature."""

from collections.abc import Collection, Iterable

from proxy.model.images import Signatory, Signer


class SignerCount:
    """Among attestors that ask for different annotations or extensions, one signer may count once for each claim."""

    def __init__(self, signers: Iterable[Signer]) -> None:
        self._by_claims = len({(each.annotations, each.extensions) for each in signers}) > 1
        self._stands_for: dict[bytes, frozenset[bytes]] = {}
        """For each signer that is counted, all who could stand for the same attestor."""

    def add(self, signatories: Collection[Signatory]) -> bool:
        """Counts an attestor that accepted these, unless the attestors before it need them all."""
        return self._assign(frozenset(each.identity + each.claims * self._by_claims for each in signatories), set())

    def _assign(self, candidates: frozenset[bytes], tried: set[bytes]) -> bool:
        """Bipartite matching: an earlier attestor gives up its signer if it can take another."""
        for candidate in candidates:
            if candidate not in tried:
                tried.add(candidate)
                if candidate not in self._stands_for or self._assign(self._stands_for[candidate], tried):
                    self._stands_for[candidate] = candidates
                    return True
        return False
