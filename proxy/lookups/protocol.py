"""What every resolver of lookups offers."""

from typing import NamedTuple, Protocol, TypeVar

from proxy.model.lookup import Lookup, Reply
from proxy.model.request import Request

L = TypeVar("L", bound=Lookup, contravariant=True)


class LookupResolver(Protocol[L]):
    """With `live`, no cache may answer."""

    def peek(self, lookup: L, request: Request, live: bool, /) -> Reply | None:
        """Returns the reply if it is at hand, and never waits."""

    async def load(self, lookup: L, request: Request, live: bool, /) -> Reply:
        """Fetches the reply. A failure is a reply too."""


class FixedReply(NamedTuple):
    """Stands in for a resolver that this process cannot have."""

    reply: Reply

    def peek(self, lookup: Lookup, request: Request, live: bool) -> Reply:
        return self.reply

    async def load(self, lookup: Lookup, request: Request, live: bool) -> Reply:
        return self.reply
