"""Which callers a replica answers."""

from collections.abc import Iterable, Sequence
from hmac import compare_digest
from time import monotonic
from typing import Final

from proxy.control.webhooks.tokens import Keyring, key_id, prefix_of, sign
from proxy.kube.installation import NAMESPACE_ANNOTATION
from proxy.kube.redaction import TOKEN
from proxy.model.sample import Sample
from proxy.values.json import Json, list_at, map_at

_MOST_TOKENS: Final = 64


class Gate:
    """Follows our webhook configurations. A token ends when the leader says so, so none ends for lack of a leader."""

    def __init__(self, *, required: bool, rotation: float) -> None:
        self.keyring: Keyring | None = None
        """The newest that was stored. It outlasts a deleted configuration."""
        self.settled = False
        """Whether both configurations and all of their webhooks agree with `keyring`."""
        self.registered_plain = False
        """Whether the webhooks have no token, or were last written by a release that knows of none."""
        self._required = required
        self._rotation = rotation
        self._synced = False
        self._has_hooks = False
        self._open = not required
        self._oldest = 0
        self._keys: dict[str, str] = {}
        self._usual = ""
        """The registered token, which needs no HMAC."""
        self._settled_at: dict[int, float] = {}
        self._seen_while_cut_off: dict[int, float] = {}
        self._refused = 0

    def observe(self, configurations: Sequence[Json], *, synced: bool) -> None:
        self._synced = synced
        if not synced:
            self._usual = ""
            return
        self._seen_while_cut_off = {}
        keyrings = [Keyring.of(each) for each in configurations]
        if stored := [keyring for keyring in keyrings if keyring]:
            self.keyring = max(stored, key=lambda keyring: keyring.serial)
            self._keys = {key_id(key): key for keyring in stored for key in keyring.keys}
            self._oldest = min(keyring.oldest for keyring in stored)
        keyring = self.keyring
        self._usual = keyring.prefix if keyring else ""
        hooks = (hook for each in configurations for hook in list_at(each, "webhooks"))
        prefixes = {prefix_of(hook) for hook in hooks if hook["name"].endswith(".admission-proxy")}
        written = any(NAMESPACE_ANNOTATION in map_at(each, "metadata", "annotations") for each in configurations)
        self._has_hooks = bool(prefixes)
        self.registered_plain = "" in prefixes or (not keyring.in_use if keyring else written and not prefixes)
        self._open = not self._required or "" in prefixes or any(each.plain for each in stored)
        self.settled = keyring is not None and set(keyrings) == {keyring} and prefixes <= {keyring.prefix}
        if keyring and self.settled and keyring.serial not in self._settled_at:
            self._settled_at = {keyring.serial: monotonic()}

    def admit(self, target: str) -> str | None:
        """The target without its token, or None for a caller who gets no answer."""
        usual = self._usual
        if usual and target.isascii() and compare_digest(target[: len(usual)], usual):
            return target[len(usual) :]
        found = TOKEN.match(target)
        if found is None:
            return target if self._open and not (self._required and self._successors(0)) else None
        serial = int(found["serial"])
        if serial < self._oldest or not self._is_genuine(found[0], found["key"], serial):
            return None
        if not self._synced:
            self._sighted(serial)
            # One configuration may be a serial behind the other, so a single successor proves nothing.
            if self._successors(serial) >= 2:
                return None
        return target[found.end() :]

    def refuse(self, target: str) -> bool:
        """Counts a refusal. True if the call may be a real one that this replica cannot tell yet."""
        self._refused += 1
        if found := TOKEN.match(target):
            return found["key"] not in self._keys
        return not (self._synced and self._has_hooks)

    def age(self, serial: int) -> float:
        """Seconds since both configurations were first seen with this serial."""
        now = monotonic()
        return now - self._settled_at.get(serial, now)

    def samples(self) -> Iterable[Sample]:
        yield Sample("callers_refused", "counter", "Reviews that came without a valid token.", self._refused)
        yield Sample("callers_unchecked", "gauge", "1 while a review needs no token.", self._open)

    def _is_genuine(self, token: str, key: str, serial: int) -> bool:
        return key in self._keys and compare_digest(token, sign(self._keys[key], serial))

    def _successors(self, serial: int) -> int:
        """How many later tokens have had their time. A replica that is cut off learns of them from its callers."""
        before = monotonic() - self._rotation
        return sum(other > serial and seen <= before for other, seen in self._seen_while_cut_off.items())

    def _sighted(self, serial: int) -> None:
        seen = self._seen_while_cut_off
        seen.setdefault(serial, monotonic())
        if len(seen) > _MOST_TOKENS:
            del seen[min(seen)]
