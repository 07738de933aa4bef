"""The part of `serve` that answers the webhooks of `hooks.py`. It never refuses a request."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from time import monotonic, time
from typing import Final, NamedTuple

import structlog

from proxy.control.own_objects import Watched, timestamp
from proxy.control.stamps.format import (
    CONNECT_NOTE,
    NOTE_ANNOTATION,
    NOTE_LABEL,
    REQUESTER_STAMP,
    TTL_LABEL,
    TTL_STAMP,
    Claims,
    Purpose,
    StampPath,
    beacon_place,
    notes_path,
)
from proxy.control.stamps.hooks import StampHook, needed_operations, stamp_hooks
from proxy.control.stamps.keys import StampSigner
from proxy.kube.client import KubeClient
from proxy.kube.discovery_poller import DiscoveryPoller
from proxy.kube.errors import KubeError
from proxy.kube.installation import DEFAULT_NAME, Installation
from proxy.kube.reconciler import describe
from proxy.model.request import Request
from proxy.model.rule import ADMISSION_PHASES, Phase, Policy, Rule
from proxy.model.sample import Sample
from proxy.review.exclusions import Exclusions
from proxy.sources.store import PolicyStore
from proxy.values.json import Json, dig, map_at, text_at

log = structlog.get_logger()

_PATIENCE: Final = 2.0
_NOTES_A_MINUTE: Final = 300
_NOTES_A_NAMESPACE: Final = 60
_LONGEST_NOTE: Final = 16 << 10
_NO_TTL: Final = f"{TTL_LABEL} has no effect, as you may not delete this object"
_NOTED: Final = ("uid", "kind", "resource", "subResource", "name", "namespace", "operation", "object")


class Stamped(NamedTuple):
    value: Json
    warnings: Sequence[str] = ()


class Stamper:
    """The router brings it only reviews that came with a token, or anyone could have anything signed."""

    def __init__(
        self,
        client: KubeClient,
        installation: Installation,
        served: DiscoveryPoller,
        store: PolicyStore,
        on_change: Callable[[], None],
        exclusions: Exclusions | None,
    ) -> None:
        self.beacon = Watched(client, beacon_place(installation), on_change)
        self._client = client
        self._installation = installation
        self._served = served
        self._store = store
        self._exclusions = exclusions
        self._signer = StampSigner(client, installation)
        self._hooks: dict[Phase, list[StampHook]] = {}
        self._hooks_are_for: object = None
        self._notes: Counter[str] = Counter()
        self._minute_ends = 0.0
        self._outcomes = dict.fromkeys(("signed", "failed", "dropped"), 0)

    async def run(self) -> None:
        await self.beacon.run()

    def samples(self) -> Iterable[Sample]:
        for outcome, count in self._outcomes.items() if self.beacon.value else ():
            yield Sample("stamps", "counter", "Stamps and notes for reconcile.", count, {"outcome": outcome})

    def webhooks(self, phase: Phase, shared_fields: Callable[[str, str], Json]) -> list[Json]:
        hooks = self._hooks_of(phase)
        return [hook.written_over(shared_fields(hook.name, str(hook.path)), self._exclusions) for hook in hooks]

    def _hooks_of(self, phase: Phase) -> list[StampHook]:
        if not (self.beacon.value and self._served.resources):
            return []
        inputs = (self._store.current, self._served.resources)
        if self._hooks_are_for != inputs:
            self._hooks, self._hooks_are_for = stamp_hooks(self._rules(), self._served.resources), inputs
        return self._hooks[phase]

    def is_ready_for(self, policy: Policy, registered: Sequence[Json]) -> bool:
        """Whether the webhooks that the policy needs are among these."""
        hooks = (hook for phase in ADMISSION_PHASES for hook in self._hooks_of(phase))
        return not any(map(needed_operations, policy.write_rules)) or all(hook.is_among(registered) for hook in hooks)

    async def stamp(self, path: str, request: Request) -> Stamped:
        if path == StampPath.NO_TTL:
            is_labelled = TTL_LABEL in map_at(request.object, "metadata", "labels")
            return Stamped(_annotated(request.object, TTL_STAMP, None), [_NO_TTL] * is_labelled)
        if path == StampPath.TTL:
            return Stamped(_annotated(request.object, TTL_STAMP, await self._ttl_stamp(request)))
        if path == StampPath.REQUESTER:
            return Stamped(_annotated(request.object, REQUESTER_STAMP, await self._requester_stamp(request)))
        if path == StampPath.NOTE and self._is_needed(request):
            await self._leave_note(request)
        return Stamped(request.object)

    async def _ttl_stamp(self, request: Request) -> Json:
        label = dig(request.object, "metadata", "labels", TTL_LABEL)
        if label == dig(request.old_object, "metadata", "labels", TTL_LABEL):
            # Whoever writes something else does not thereby vouch for a label that another has set.
            return dig(request.old_object, "metadata", "annotations", TTL_STAMP)
        return None if label is None else await self._sign(Purpose.TTL, request, label)

    async def _requester_stamp(self, request: Request) -> Json:
        if request.operation != "CREATE":
            return dig(request.old_object, "metadata", "annotations", REQUESTER_STAMP)
        return await self._sign(Purpose.REQUESTER, request, _user_of(request)) if self._is_needed(request) else None

    async def _leave_note(self, request: Request) -> None:
        """An Event expires by itself, and our account may already create one."""
        says = {key: request.raw.get(key) for key in _NOTED} | {"userInfo": _user_of(request)}
        if (note := await self._sign(Purpose.NOTE, request, says)) is None:
            return
        if monotonic() > self._minute_ends:
            self._minute_ends = monotonic() + 60
            self._notes.clear()
        is_spent = self._notes.total() >= _NOTES_A_MINUTE or self._notes[request.namespace] >= _NOTES_A_NAMESPACE
        if is_spent or len(note) > _LONGEST_NOTE:
            self._outcomes["dropped"] += 1
            return
        self._notes[request.namespace] += 1
        beacon, now = self.beacon.place, timestamp()
        label = CONNECT_NOTE if request.operation == "CONNECT" else text_at(request.old_object, "metadata", "uid")
        event = {
            "metadata": {
                "generateName": "note-",
                "labels": {NOTE_LABEL: label},
                "annotations": {NOTE_ANNOTATION: note},
            },
            "involvedObject": {"kind": beacon.kind, "namespace": beacon.namespace, "name": beacon.name},
            "reason": "Requested",
            "message": f"a {request.operation} that a policy acts on",
            "type": "Normal",
            "source": {"component": DEFAULT_NAME},
            "firstTimestamp": now,
            "lastTimestamp": now,
        }
        try:
            await self._client.request("POST", notes_path(self._installation), body=event, timeout=_PATIENCE)
        except KubeError as error:
            self._failed(describe(error))

    async def _sign(self, purpose: Purpose, request: Request, says: Json) -> str | None:
        """A dry run gets none, since its stamp could be put on an object that someone else then creates."""
        if request.dry_run:
            return None
        name = text_at(request.subject, "metadata", "name") or text_at(request.raw, "name")
        claims = Claims(
            purpose.value,
            request.group,
            request.resource,
            request.scoped_namespace,
            name,
            "" if name else text_at(request.object, "metadata", "generateName"),
            text_at(request.old_object, "metadata", "uid"),
            int(time()),
            says,
        )
        try:
            async with asyncio.timeout(_PATIENCE):
                stamp = await self._signer.sign(claims)
        except (KubeError, TimeoutError) as error:
            self._failed(describe(error))
            return None
        self._outcomes["signed"] += 1
        return str(stamp)

    def _failed(self, cause: str) -> None:
        self._outcomes["failed"] += 1
        log.warning("a request was not stamped", cause=cause)

    def _rules(self) -> list[Rule]:
        return [rule for policy in self._store.current.policies for rule in policy.write_rules]

    def _is_needed(self, request: Request) -> bool:
        return any(
            rule.policy.namespace in ("", request.scoped_namespace)
            and request.operation in needed_operations(rule)
            and rule.match.covers(request.shape)
            for rule in self._rules()
        )


def _user_of(request: Request) -> Json:
    """`extra` is left out, since whoever may read the object reads the stamp."""
    return {key: part for key, part in map_at(request.raw, "userInfo").items() if key != "extra"}


def _annotated(value: Json, key: str, text: Json) -> Json:
    """None takes the annotation away."""
    annotations = map_at(value, "metadata", "annotations")
    if annotations.get(key) == text:
        return value
    changed = {name: each for name, each in {**annotations, key: text}.items() if each is not None}
    return {**value, "metadata": {**map_at(value, "metadata"), "annotations": changed}}
