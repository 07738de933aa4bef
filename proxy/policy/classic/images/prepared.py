"""The questions that a rule last asked about each image, kept so that the next review need not work them out again.

No answer is kept here. Each review asks anew, and any answer but the plain good one sends it down the whole rule.
"""

from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

from proxy.model.errors import Abort, LookupFailed, Pending
from proxy.model.images import Login, SecretName, Verification
from proxy.model.lookup import RegistryRead
from proxy.model.scope import Scope
from proxy.policy.images.registry_access import pull_secrets

_MOST_IMAGES: Final = 512


class ImageQuestions(NamedTuple):
    """All that one entry asks about one digest."""

    login_read: RegistryRead
    login: Login | None
    """The answer from which the other questions were made."""
    signature_reads: tuple[RegistryRead, ...]


class PreparedQuestions:
    def __init__(self) -> None:
        self._by_image: dict[tuple[str, tuple[SecretName, ...]], Sequence[ImageQuestions]] = {}

    def keep(self, scope: Scope, text: str, questions: Sequence[ImageQuestions]) -> None:
        """There are none for an image that the rule does not verify."""
        if len(self._by_image) >= _MOST_IMAGES:
            del self._by_image[next(iter(self._by_image))]
        self._by_image[text, pull_secrets(scope)] = questions

    def all_pass(self, scope: Scope, texts: Iterable[str]) -> bool:
        """False also where that cannot be told at once, or where there is nothing to verify."""
        secrets, asked = pull_secrets(scope), False
        try:
            for text in texts:
                questions = self._by_image.get((text, secrets))
                if questions is None:
                    return False
                for login_read, login, signature_reads in questions:
                    if scope.fetch(login_read, "registry") != login:
                        return False
                    for read in signature_reads:
                        found = scope.fetch(read, "registry")
                        if type(found) is not Verification or not found.verified:
                            return False
                    asked = True
        except (Pending, LookupFailed, Abort):
            return False
        return asked
