"""The leader's writes to our webhook configurations.

To widen them is always safe, so that is done at once. To narrow them ends enforcement, so that waits until the other
replicas have caught up and a live read shows that this one has missed nothing.
"""

from base64 import b64decode
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from time import monotonic
from typing import Final, NamedTuple

import structlog

from proxy.control.own_objects import Watched, blank, fetch, ownership, remove, save, with_metadata
from proxy.control.webhooks.beside_kyverno import STAGE_ANNOTATION, SwitchStage
from proxy.control.webhooks.coverage import Coverage, beyond, widened
from proxy.control.webhooks.emergency_switch import is_thrown
from proxy.control.webhooks.layout import read_coverage
from proxy.control.webhooks.render import Webhooks
from proxy.control.webhooks.state import WebhookState
from proxy.control.webhooks.tokens import KEYRING_ANNOTATION, Keyring, with_prefix
from proxy.kube.client import KubeClient
from proxy.kube.errors import KubeError
from proxy.kube.installation import NAMESPACE_ANNOTATION
from proxy.kube.reconciler import Reconciler
from proxy.model.rule import Phase
from proxy.model.sample import Sample
from proxy.values.json import Json, list_at, map_at, text_at

log = structlog.get_logger()

NARROW_AFTER: Final = 0.5
_RECHECK: Final = 1.0
_INJECT_ANNOTATION: Final = "cert-manager.io/inject-ca-from"
# Without it, AKS keeps adding namespaces to every selector, and we would keep taking them out.
_AKS_ANNOTATION: Final = {"admissions.enforcer/disabled": "true"}


class _LastWrite(NamedTuple):
    hooks: list[Json]
    keyring: Keyring
    saved: Json


class WebhookController:
    """`ca_bundle` gives None while it is not known. `confirm` says whether our policies are the cluster's."""

    def __init__(
        self,
        client: KubeClient,
        registration: WebhookState,
        webhooks: Webhooks,
        ca_bundle: Callable[[], bytes | None],
        confirm: Callable[[], Awaitable[bool]],
        keyring: Callable[[], Keyring],
        more_hooks: Callable[[Phase, Callable[[str, str], Json]], list[Json]],
    ) -> None:
        self.reconciler = Reconciler("registration", self._reconcile, rest=0.05)
        self._client = client
        self._registration = registration
        self._webhooks = webhooks
        self._ca_bundle = ca_bundle
        self._confirm = confirm
        self._keyring = keyring
        self._more_hooks = more_hooks
        self._wanted: Coverage | None = None
        self._wanted_since = 0.0
        self._last_write: dict[Phase, _LastWrite] = {}
        self._writes = 0
        self._token_writes = 0

    def samples(self) -> Iterable[Sample]:
        yield Sample("webhook_writes", "counter", "Writes to our webhook configurations.", self._writes)
        yield Sample("token_writes", "counter", "Writes to them that only changed the token.", self._token_writes)

    async def _reconcile(self) -> float | None:
        registration = self._registration
        if not (registration.synced and registration.current):
            return _RECHECK
        if registration.unregistered:
            await self._withdraw()
            return None
        bundle = self._ca_bundle()
        if bundle is None:
            return _RECHECK
        # Each write names the version that we judged, so one that we have not seen is never overwritten.
        stored = {phase: each.value for phase, each in registration.configurations.items()}
        keyring = self._keyring()
        # Tokens are held back for as long as such a replica may serve.
        webhooks = self._webhooks._replace(
            beside_first_release=self._webhooks.settings.caller_token and not keyring.in_use
        )
        stage = registration.division.stage
        coverage, pause = await self._coverage(read_coverage(registration.hooks()))
        for phase, watched in registration.configurations.items():
            injected = self._webhooks.settings.inject_ca_from and _first_bundle(stored[phase], *stored.values())
            hooks = webhooks.render(phase, coverage, injected or bundle, registration.rules)
            if keyring.in_use and not webhooks.shadow and not registration.stands_by:
                hooks += self._more_hooks(phase, partial(webhooks.shared_fields, ca_bundle=injected or bundle))
                hooks.sort(key=lambda hook: hook["name"])
            await self._write(phase, watched, stored[phase], hooks, keyring, stage)
        return pause

    async def _coverage(self, registered: Coverage) -> tuple[Coverage, float]:
        """What to register now, and when to look again."""
        wanted = self._registration.wanted
        if wanted != self._wanted:
            self._wanted, self._wanted_since = wanted, monotonic()
        if not beyond(registered, wanted):
            return wanted, _RECHECK
        wider = widened(wanted, registered)
        wait = self._wanted_since + NARROW_AFTER - monotonic()
        if wait > 0:
            return wider, wait
        try:
            confirmed = await self._confirm()
        except KubeError as error:
            log.warning("webhooks not narrowed, as the policies could not be confirmed", cause=str(error))
            confirmed = False
        still = self._registration.current and self._registration.wanted == wanted
        return wanted if confirmed and still else wider, _RECHECK

    async def _write(
        self, phase: Phase, watched: Watched, stored: Json, hooks: list[Json], keyring: Keyring, stage: SwitchStage
    ) -> None:
        settings, installation = self._webhooks.settings, self._webhooks.installation
        before = dict(map_at(stored, "metadata", "annotations"))
        before.pop(KEYRING_ANNOTATION, None)
        annotations = {**before, **_AKS_ANNOTATION, NAMESPACE_ANNOTATION: installation.namespace}
        annotations.pop(_INJECT_ANNOTATION, None)
        if stage is not SwitchStage.ALONE or STAGE_ANNOTATION in annotations:
            annotations[STAGE_ANNOTATION] = stage.value
        if settings.inject_ca_from:
            annotations[_INJECT_ANNOTATION] = settings.inject_ca_from
        present = list_at(stored, "webhooks")
        # A newer API server may add defaults, so what it made of our last write counts as unchanged too.
        held = Keyring.of(stored)
        intact = (
            held is not None
            and annotations == before
            and (
                present == self._addressed(hooks, held)
                or self._last_write.get(phase) == _LastWrite(hooks, held, present)
            )
        )
        if intact and held == keyring:
            return
        annotations[KEYRING_ANNOTATION] = keyring.annotation
        if is_thrown(await fetch(self._client, installation.switch)):
            return
        if stored is None and await fetch(self._client, watched.place) is not None:
            return
        document = with_metadata(
            stored or blank(watched.place),
            annotations=annotations,
            **await ownership(self._client, self._webhooks.installation.owner),
        )
        saved = await save(self._client, watched.place, document | {"webhooks": self._addressed(hooks, keyring)})
        self._last_write[phase] = _LastWrite(hooks, keyring, list_at(saved, "webhooks"))
        if intact and held and held.in_use == keyring.in_use:
            self._token_writes += 1
            return
        self._writes += 1
        log.info("webhooks written", configuration=str(watched.place), webhooks=[hook["name"] for hook in hooks])

    def _addressed(self, hooks: list[Json], keyring: Keyring) -> list[Json]:
        return [with_prefix(hook, keyring.prefix, self._webhooks.settings.webhook_url) for hook in hooks]

    async def _withdraw(self) -> None:
        """An empty configuration is left alone, since a GitOps tool would only put it back."""
        for watched in self._registration.configurations.values():
            if list_at(watched.value, "webhooks") and is_thrown(
                await fetch(self._client, self._registration.switch.place)
            ):
                await remove(self._client, watched.place)
                log.warning("webhooks removed, as the emergency switch is thrown", configuration=str(watched.place))


def _first_bundle(*configurations: Json) -> bytes:
    """cert-manager fills in only webhooks that exist, so a configuration's first one borrows from the other."""
    hooks = (hook for configuration in configurations for hook in list_at(configuration, "webhooks"))
    bundles = (text_at(hook, "clientConfig", "caBundle") for hook in hooks)
    return b64decode(next(filter(None, bundles), ""))
