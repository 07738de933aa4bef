"""Everything that a replica does in a cluster apart from lookups, behind one object."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Final

from proxy.control.last_good_writer import LastGoodWriter
from proxy.control.policy_follower import PolicyFollower
from proxy.control.settings import ClusterSettings
from proxy.kube.client import KubeClient
from proxy.model.request import Request
from proxy.model.result import Result
from proxy.model.sample import Sample
from proxy.policy.classic.edits import edit_warnings
from proxy.review.exclusions import Exclusions, ExclusionSettings
from proxy.review.routing import RoutingSnapshot
from proxy.sources.cluster.admission import PolicyVerdict, changed_document
from proxy.sources.store import PolicyStore

if TYPE_CHECKING:
    from proxy.control.controllers import Controllers

_NONE_EXCLUDED: Final = ExclusionSettings()


class Replica:
    """`install_certificate` is None when the certificate comes from files."""

    def __init__(
        self,
        settings: ClusterSettings,
        client: KubeClient,
        store: PolicyStore,
        *,
        shadow: bool,
        sidecar_namespace: str,
        has_files: bool,
        shutdown_delay: float,
        install_certificate: Callable[[bytes, bytes], object] | None,
        excluded: ExclusionSettings = _NONE_EXCLUDED,
    ) -> None:
        self._client = client
        self._store = store
        self._records_events = settings.events and not shadow
        self._ready = asyncio.Event()
        writes = settings.register and not shadow
        self._follower = follower = PolicyFollower(
            settings,
            client,
            store,
            self._changed,
            sidecar_namespace=sidecar_namespace,
            # Where the cluster may be there for lookups alone, a missing right does not keep us unready.
            optional=not settings.register and (has_files or bool(sidecar_namespace)),
            stores_versions=writes,
            selector=excluded.policy_selector,
        )
        self.installation = follower.installation
        self._last_good: LastGoodWriter | None = None
        if follower.policies and follower.policies.records and writes:
            self._last_good = LastGoodWriter(client, follower.policies, follower.policies.records)
        self.controllers: Controllers | None = None
        if settings.register:
            from proxy.control import controllers  # It loads the cryptography package.

            self.controllers = controllers.Controllers(
                settings,
                client,
                store,
                follower.served,
                follower.policies,
                self._update_readiness,
                last_good=self._last_good,
                exclusions=Exclusions.of(excluded),
                shadow=shadow,
                shutdown_delay=shutdown_delay,
                install_certificate=install_certificate,
            )
        store.subscribe(self._changed)

    @property
    def ready(self) -> bool:
        """Whether the policies that were there at the start are in force. It never turns false again."""
        return self._ready.is_set()

    async def run(self) -> None:
        tasks = self._follower.tasks() if self._follower.policies or self.controllers else []
        if self._last_good:
            tasks.append(self._last_good.reconciler.run)
        if self.controllers:
            tasks.append(self.controllers.run)
        async with asyncio.TaskGroup() as group:
            for task in tasks:
                group.create_task(task())
            self._changed()
            await self._ready.wait()
            # A replica that has not read the policies must not write webhooks for them.
            await (self.controllers.leader.run() if self.controllers else asyncio.Future())

    async def stop(self) -> None:
        """Stops writing. Policies and the certificate are still followed, for the reviews that are yet to come."""
        if self.controllers:
            await self.controllers.leader.resign()

    def snapshot(self) -> RoutingSnapshot:
        return self.controllers.registration.snapshot if self.controllers else self._store.current

    def stands_by(self) -> bool:
        return self.controllers is not None and self.controllers.registration.stands_by

    def on_results(self, request: Request, results: Sequence[Result]) -> None:
        if self.controllers and self._records_events and not self.stands_by():
            self.controllers.events.record_violations(request, results)
            self.controllers.admitted.record(request, results)

    async def review_policy(self, request: Request) -> PolicyVerdict:
        if self.controllers and self.controllers.registration.division.kyverno_decides:
            return PolicyVerdict()
        follower = self._follower
        denial, document = await follower.review(request), changed_document(request)
        if denial or document is None or not follower.check.accepts_size(document):
            return PolicyVerdict(denial)
        # A replica that is sent no policy holds none of that code.
        from proxy.control.policy_advice import advise, missing_targets_of

        options = self._store.options
        advice = await advise(document, follower.check, options, self._client, follower.served)
        warnings = [*edit_warnings(request.old_object, request.object), *advice.warnings]
        return advice._replace(warnings=warnings + await missing_targets_of(document, self._store))

    def samples(self) -> Iterable[Sample]:
        yield from self._follower.samples()
        if self._last_good:
            yield self._last_good.reconciler.sample()
        if self.controllers:
            yield from self.controllers.samples()

    def _changed(self) -> None:
        if self._last_good:
            self._last_good.reconciler.wake()
        if self.controllers:
            self.controllers.changed()
        self._update_readiness()

    def _update_readiness(self) -> None:
        loaded, served = self._follower.loaded, self._follower.served
        registration = self.controllers.registration if self.controllers else None
        if loaded and (registration is None or (served.current and registration.current and registration.known)):
            self._ready.set()
