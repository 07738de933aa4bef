"""The `reconcile` process, put together."""

import sys
from collections.abc import Callable
from functools import partial

from proxy.app.background import Background, Work
from proxy.control.events import Events
from proxy.documents.files import InputError
from proxy.kube.errors import KubeError
from proxy.kube.reconciler import describe
from proxy.model.memory_budget import Tenure
from proxy.model.request import Request
from proxy.reconcile.controller import ReconcileController
from proxy.reconcile.evaluation import RuleEvaluator
from proxy.reconcile.moment import present_moment
from proxy.reconcile.served import ServedKinds
from proxy.reconcile.settings import ReconcileSettings
from proxy.reconcile.term import Facilities
from proxy.review.bypass import left_out
from proxy.server.settings import ServerLimits


def build_reconcile(process: Background, printable: Callable[[str], str]) -> Work | None:
    settings, jurisdiction = process.settings[ReconcileSettings], process.jurisdiction

    def is_left_out(request: Request) -> bool:
        exclusions = jurisdiction.exclusions
        return left_out(request, jurisdiction.own_namespace) or bool(exclusions and exclusions.covers(request))

    max_lookups, budget = process.settings[ServerLimits].max_lookups, process.budget
    controller = ReconcileController(
        Facilities(
            settings=settings,
            client=process.client,
            installation=process.installation,
            store=process.store,
            policies=process.follower.policies,
            served=ServedKinds(process.follower.served),
            evaluator=RuleEvaluator(lambda: process.store.current, process.lookups, max_lookups, process.installation),
            is_left_out=is_left_out,
            trigger_memory=budget.account(
                "triggers", Tenure.STANDING, bound=budget.total // 2, namespace_bound=budget.fair_share
            ),
            events=None if settings.dry_run else Events(process.client, process.leader.identity),
        )
    )
    if settings.dry_run:
        return partial(_dry_run, process, controller, printable)
    process.jobs.append(controller.note_start)
    process.subscribe(controller.changed)
    process.add(controller, leader_only=True)
    return None


async def _dry_run(process: Background, controller: ReconcileController, printable: Callable[[str], str]) -> int:
    writes: set[str] = set()
    try:
        await process.follower.served.refresh()
        await process.loaded.wait()
        moment = await present_moment(process.client)
        troubles, failed = await controller.rehearse(writes.add)
    except* KubeError as errors:
        raise InputError(describe(errors.exceptions[0])) from None
    for line in sorted(writes):
        print(printable(f"would {line}"))
    for line in troubles:
        print(printable(f"cannot carry out {line}"))
    deletes, most = sum(line.startswith("delete") for line in writes), process.settings[ReconcileSettings].max_deletes
    pause = f" Each policy pauses after {most} deletes." if deletes > most else ""
    print(f"{len(writes) - deletes} writes and {deletes} deletes are due.{pause}", file=sys.stderr)
    print(f"To believe the labels that objects have now, add --trust-labels-until={moment}", file=sys.stderr)
    return int(bool(troubles or failed))
