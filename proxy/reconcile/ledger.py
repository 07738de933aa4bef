"""What has been done, and which objects are whose. See docs/stored-formats.md.

It holds results and never work that waits, so it grows with the triggers and not with what happens to them.
"""

import asyncio
import hmac
import secrets
import zlib
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Final, NamedTuple

import orjson

from proxy.control.own_objects import blank, fetch
from proxy.documents.files import InputError
from proxy.kube.client import KubeClient
from proxy.kube.installation import DEFAULT_NAME, Installation, ObjectRef
from proxy.kube.reconciler import Reconciler
from proxy.reconcile.objects import Locator
from proxy.values.json import Json, text_at

PAGES: Final = 32
_FORMAT: Final = 1
_ROOMY: Final = 1500
"""Entries up to which a page takes every new mark, so that a burst of them rewrites one page and not all."""
TENANT_SHARE: Final = 10_000
"""Entries for the policies of one namespace. Without a bound, one could fill the pages of all."""
_REST: Final = 1.0


class Firing(NamedTuple):
    """One rule, for one trigger."""

    rule: str
    trigger: Locator
    uid: str
    subresource: str = ""

    def __str__(self) -> str:
        return f"{self.rule} for {self.trigger}"

    def encode(self) -> Json:
        return [self.rule, *self.trigger, self.uid, self.subresource]

    @classmethod
    def decode(cls, value: Json) -> "Firing":
        rule, *trigger, uid, subresource = value
        return cls(rule, Locator(*trigger), uid, subresource)


class Owned(NamedTuple):
    uid: str
    wanted: str = ""
    """The digest of what the rule last wanted."""
    content: str = ""
    """The digest of what the API server made of that, with its defaults and the work of webhooks."""
    source: Locator | None = None
    stays: bool = False
    """Whether it was made before the rule was given another target, and has not been wanted since."""


@dataclass(slots=True)
class Mark:
    seen: str = ""
    """The digest of the trigger as it was last handled. Empty until it has been."""
    revision: str = ""
    """The policy's, at that time."""
    operation: str = ""
    """The one for which the rule last applied. Empty if it does not apply."""
    at: float = 0
    """The time that the rule saw."""
    cause: str = ""
    """The digest of the trigger that the rule last fired for, which our own writes to the trigger do not change."""
    destination: str = ""
    requester: Json = None
    lacks_source: bool = False
    owned: dict[Locator, Owned] = field(default_factory=dict)


@dataclass(slots=True)
class RuleRecord:
    """What must be known of a rule after it has gone."""

    group: str
    kind: str
    namespace: str
    policy: str
    name: str
    uid: str = ""
    """The policy's. Empty for one from a file."""
    since: float = 0
    since_revision: int = 0
    """Orders the triggers that were made in the very second of `since`."""
    epoch: str = ""
    """Signed into synchronized objects. It changes with what happens to them when their trigger goes."""
    synchronize: bool = False
    follows_trigger: bool = False
    orphans: bool = False
    generation: int = 0
    """The latest of its policy that is known to have had the rule."""
    gone_at: int = 0
    """The generation at which it was seen to go, with no edit missed before. Else 0."""
    hides_names: bool = False
    """Whether it fetches data, which the names of its objects may then be made of."""
    kinds: list[list[str]] = field(default_factory=list)
    """The group, version and kind of what it has generated."""
    last_run: float = 0
    """0 if someone else may have been running it."""
    max_deletes: int = 0
    """Its policy's own budget, if it has one."""

    @property
    def location(self) -> Locator:
        return Locator(self.group, self.kind, self.namespace, self.policy)


class WriteLedger:
    """Kept in Secrets of our own namespace, where no policy may write. With `read_only` it is never stored."""

    def __init__(self, client: KubeClient, installation: Installation, *, read_only: bool = False) -> None:
        self.rules: dict[str, RuleRecord] = {}
        self.marks: dict[Firing, Mark] = {}
        self.holders: dict[Locator, Firing] = {}
        self.deletes: dict[str, list[float]] = {}
        """For each budget of deletes, when its window began, how many it has had, and whether it is paused."""
        self.is_new = False
        self.writes = 0
        self.reconciler = Reconciler("ledger", self.save, rest=_REST)
        self._client = client
        self._head = ObjectRef("v1", "Secret", installation.namespace, f"{installation.name}-ledger")
        self._read_only = read_only
        self._key = b""
        self._keyed = hmac.new(self._key, digestmod="sha256")
        self._by_rule: dict[str, set[Firing]] = {}
        self._pages: list[dict[Firing, int]] = [{} for _ in range(PAGES)]
        self._sizes = [0] * PAGES
        self._shares: Counter[str] = Counter()
        self._page_of: dict[Firing, int] = {}
        self._stale_pages: set[int] = set()
        self._stored: dict[ObjectRef, bytes] = {}
        self._turn = asyncio.Lock()

    def digest(self, *values: Json) -> str:
        """It is keyed, so that it can be neither forged nor used to guess the content of a Secret."""
        keyed = self._keyed.copy()
        keyed.update(orjson.dumps(values, option=orjson.OPT_SORT_KEYS))
        return keyed.hexdigest()[:24]

    def firings_of(self, rule: str) -> Iterable[Firing]:
        return tuple(self._by_rule.get(rule, ()))

    def mark(self, firing: Firing) -> Mark:
        """A new one stays in memory alone until `keep` is called."""
        if firing not in self.marks:
            self.marks[firing] = Mark()
            self._by_rule.setdefault(firing.rule, set()).add(firing)
        return self.marks[firing]

    def is_kept(self, firing: Firing) -> bool:
        return firing in self._page_of

    def has_room_for(self, namespace: str) -> bool:
        return not namespace or self._shares[namespace] < TENANT_SHARE

    def keep(self, firing: Firing) -> None:
        """Has the mark stored soon, as it then is."""
        page = self._page_of.get(firing)
        if page is None:
            roomy = (index for index, size in enumerate(self._sizes) if size < _ROOMY)
            page = next(roomy, self._sizes.index(min(self._sizes)))
        self._place(firing, page)
        self._stale_pages.add(page)
        self.reconciler.wake()

    def forget(self, firing: Firing) -> None:
        if firing not in self.marks:
            return
        for location in self.marks.pop(firing).owned:
            del self.holders[location]
        self._by_rule[firing.rule].remove(firing)
        if not self._by_rule[firing.rule]:
            del self._by_rule[firing.rule]
        if (page := self._page_of.pop(firing, None)) is not None:
            self._grow(firing, page, -self._pages[page].pop(firing))
            self._stale_pages.add(page)
            self.reconciler.wake()

    def own(self, firing: Firing, location: Locator, owned: Owned) -> None:
        if self.holders.get(location, firing) != firing:
            self.disown(location)
        mark = self.mark(firing)
        if mark.owned.get(location) != owned:
            mark.owned[location], self.holders[location] = owned, firing
            self.keep(firing)

    def disown(self, location: Locator) -> None:
        if firing := self.holders.pop(location, None):
            del self.marks[firing].owned[location]
            self.keep(firing)

    async def load(self) -> None:
        """Raises a KubeError, or InputError for a ledger that cannot be understood."""
        places = [self._head, *map(self._page_place, range(PAGES))]
        head, *pages = await asyncio.gather(*map(self._read, places))
        self.is_new = head is None
        try:
            if head is None:
                self._key = secrets.token_bytes(32)
            else:
                self._key, self.deletes = bytes.fromhex(head["key"]), head["deletes"]
                self.rules = {name: RuleRecord(**record) for name, record in head["rules"].items()}
            self._keyed = hmac.new(self._key, digestmod="sha256")
            for index, page in enumerate(pages):
                for entry in page["marks"] if page else ():
                    self._load_mark(entry, index)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(f"the ledger in {self._head} or in one of its pages is damaged") from None

    def _load_mark(self, entry: Json, page: int) -> None:
        firing = Firing.decode(entry.pop("firing"))
        if firing.rule not in self.rules or firing in self.marks:
            self._stale_pages.add(page)
            return
        mark = self.mark(firing)
        for *place, uid, wanted, content, source, stays in entry.pop("owned"):
            # A kill between the writes of two pages can leave an object that changed hands in both.
            if (location := Locator(*place)) not in self.holders:
                self.holders[location] = firing
                mark.owned[location] = Owned(uid, wanted, content, Locator(*source) if source else None, stays)
        for name, value in entry.items():
            setattr(mark, name, value)
        self._place(firing, page)

    async def save(self) -> None:
        """The head goes first, since marks and signatures mean nothing without it. Raises a KubeError."""
        if self._read_only:
            return
        async with self._turn:
            await self._write_head()
            for page in sorted(self._stale_pages):
                self._stale_pages.remove(page)
                try:
                    marks = [self._encode(firing) for firing in self._pages[page]]
                    await self._write(self._page_place(page), {"marks": marks})
                except BaseException:
                    self._stale_pages.add(page)
                    raise

    async def save_head(self) -> None:
        if not self._read_only:
            async with self._turn:
                await self._write_head()

    async def _write_head(self) -> None:
        rules = {name: asdict(record) for name, record in self.rules.items()}
        await self._write(self._head, {"key": self._key.hex(), "rules": rules, "deletes": self.deletes})

    def _place(self, firing: Firing, page: int) -> None:
        size = 1 + len(self.marks[firing].owned)
        self._grow(firing, page, size - self._pages[page].get(firing, 0))
        self._pages[page][firing], self._page_of[firing] = size, page

    def _grow(self, firing: Firing, page: int, entries: int) -> None:
        self._sizes[page] += entries
        if record := self.rules.get(firing.rule):
            self._shares[record.namespace] += entries

    def _encode(self, firing: Firing) -> Json:
        mark = self.marks[firing]
        owned = [
            [*location, each.uid, each.wanted, each.content, each.source and [*each.source], each.stays]
            for location, each in mark.owned.items()
        ]
        names = ("seen", "revision", "operation", "at", "cause", "destination", "requester", "lacks_source")
        return {"firing": firing.encode(), "owned": owned} | {name: getattr(mark, name) for name in names}

    def _page_place(self, page: int) -> ObjectRef:
        return self._head._replace(name=f"{self._head.name}-{page}")

    async def _read(self, place: ObjectRef) -> Json:
        text = text_at(await fetch(self._client, place), "data", "ledger")
        if not text:
            return None
        try:
            data = zlib.decompress(b64decode(text))
            value = orjson.loads(data)
            is_ours = value["format"] == _FORMAT
        except (KeyError, TypeError, ValueError, zlib.error):
            raise InputError(f"the ledger in {place} is damaged") from None
        if not is_ours:
            raise InputError(f"the ledger in {place} was written by a newer release")
        self._stored[place] = hmac.digest(b"", data, "sha256")
        return value

    async def _write(self, place: ObjectRef, value: Json) -> None:
        data = orjson.dumps({"format": _FORMAT} | value)
        digest = hmac.digest(b"", data, "sha256")
        if self._stored.get(place) == digest:
            return
        self._stored.pop(place, None)
        # Unlike a POST, an apply carries the name in its path, so the right to create can be limited to that name.
        await self._client.read(
            "PATCH",
            place.path,
            query={"fieldManager": DEFAULT_NAME, "force": "true"},
            body=blank(place) | {"data": {"ledger": b64encode(zlib.compress(data, 3)).decode()}},
            content_type="application/apply-patch+yaml",
        )
        self._stored[place] = digest
        self.writes += 1
