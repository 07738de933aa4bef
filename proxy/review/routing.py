"""Which rules run for a request. `choose_steps` decides it all, from its arguments alone."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from proxy.engine.policy_set import PolicySet
from proxy.engine.step import Step
from proxy.model.memory_budget import Account
from proxy.model.request import Request, Shape
from proxy.model.rule import Phase, Policy, PolicyException, Rule, Target
from proxy.model.subresources import follows_into
from proxy.model.webhook_path import FailurePolicy, Path, Write
from proxy.policy.kind_registry import POLICY_RESOURCES
from proxy.review.bypass import left_out, only_removes_finalizers
from proxy.review.exclusions import Exclusions
from proxy.values.json import text_at
from proxy.values.wildcard import has_wildcard, matches


class Delivery(NamedTuple):
    """How a request came to us."""

    phase: Phase
    lane: FailurePolicy | None = None
    """The failure policy of the webhook that brought it. None stands for the rules of both."""
    converted: bool = False
    """Whether another webhook brings the same write in the version in which it was made."""
    hides_note: bool = False
    """Whether validation takes the reinvocation note out of the object, as the API server will before it stores."""


class Jurisdiction(NamedTuple):
    """The namespaces whose requests a webhook judges."""

    own_namespace: str = ""
    """It is left out with the system's namespaces, so that we can always be repaired."""
    sidecar_namespace: str = ""
    """A sidecar judges all of this namespace, and refuses the rest."""
    exclusions: Exclusions | None = None


class RegisteredWebhooks(NamedTuple):
    """What the API server sends us, as a replica last saw it."""

    versions: Callable[[Path, Write, str, str], Iterable[str]]
    """The versions in which a write comes, given its namespace and the version in which it was made."""
    stale: bool
    """Whether the watch is broken, so that the configurations may have changed unseen."""
    missing: frozenset[tuple[Path, Write]]
    """What the policies need and no webhook sends yet."""
    just_added: Mapping[tuple[Path, Write], float]
    """What was missing a moment ago, with the time until which calls made without it may arrive."""
    clear_notes: bool
    """Whether a reinvocation note in an object can only be from an earlier call of ours."""


class RoutingSnapshot(NamedTuple):
    """The policies in force and the webhooks that serve them. A change publishes a new snapshot."""

    policy_set: PolicySet
    webhooks: RegisteredWebhooks | None = None
    """None where we do not register the webhooks ourselves."""

    @classmethod
    def of(
        cls,
        policies: Iterable[Policy],
        exceptions: Iterable[PolicyException] = (),
        *,
        explain: bool = False,
        account: Account | None = None,
    ) -> Self:
        return cls(PolicySet(policies, exceptions, explain=explain, account=account))

    @property
    def policies(self) -> Sequence[Policy]:
        """In the order in which they run."""
        return self.policy_set.policies


class OutsideJurisdiction(Exception):
    """A sidecar was sent another namespace's request. The text is its denial."""


def choose_steps(
    snapshot: RoutingSnapshot, jurisdiction: Jurisdiction | None, delivery: Delivery, request: Request
) -> Sequence[Step]:
    """The steps to run, in order. Without a jurisdiction no namespace is left out. Raises OutsideJurisdiction."""
    if jurisdiction is not None:
        if jurisdiction.sidecar_namespace:
            if request.scoped_namespace != jurisdiction.sidecar_namespace:
                raise _outside(request, jurisdiction.sidecar_namespace)
        elif left_out(request, jurisdiction.own_namespace):
            return ()
        if jurisdiction.exclusions is not None and jurisdiction.exclusions.covers(request):
            return ()
    if request.operation == "UPDATE" and only_removes_finalizers(request):
        return ()
    if snapshot.webhooks is None or delivery.lane is None:
        steps = snapshot.policy_set.plan(delivery.phase, request, delivery.lane)
    else:
        steps = _fitted_to_webhooks(snapshot.policy_set, snapshot.webhooks, delivery, request)
    if delivery.converted:
        asked = _asked_version(request)
        return steps_of_call(steps, request.shape, asked, [asked])
    return steps


def _fitted_to_webhooks(
    policy_set: PolicySet, webhooks: RegisteredWebhooks, delivery: Delivery, request: Request
) -> Sequence[Step]:
    """One write may reach us through several of our webhooks. Each rule must run in one of those calls."""
    phase, lane = delivery.phase, delivery.lane
    fails_closed = lane is FailurePolicy.FAIL
    if webhooks.stale and phase is Phase.VALIDATE:
        lane = None  # The webhook that we last saw for the other lane may be gone by now.
    elif (webhooks.missing or webhooks.just_added) and _stands_in_for(webhooks, Path(phase, not fails_closed), request):
        lane = None
    steps = policy_set.plan(phase, request, lane)
    if (request.group, request.resource) in POLICY_RESOURCES:
        steps = [step for step in steps if _names(step.rule, request.shape)]
    asked = _asked_version(request)
    if asked != request.version:
        calls = webhooks.versions(Path(phase, fails_closed), _write_of(request), request.namespace, asked)
        steps = steps_of_call(steps, request.shape, asked, calls)
    return steps


def _stands_in_for(webhooks: RegisteredWebhooks, other: Path, request: Request) -> bool:
    """A rule that has just changed lanes would go unchecked until its new webhook is in place."""
    write = _write_of(request)
    if (other, write) in webhooks.missing and (
        other.phase is Phase.VALIDATE or not webhooks.versions(other, write, request.namespace, request.version)
    ):
        return True
    return request.received < webhooks.just_added.get((other, write), 0)


def steps_of_call(steps: Sequence[Step], shape: Shape, asked: str, calls: Iterable[str]) -> list[Step]:
    """One request may bring a call in each of several versions. A rule runs in one: as it was made, or the first."""
    before = [shape._replace(version=each) for each in calls if each == asked or each < shape.version]
    return [step for step in steps if not any(_takes(step.rule, each) for each in before)]


def _takes(rule: Rule, shape: Shape) -> bool:
    return rule.match.covers(shape) or follows_into(rule, shape)


def is_named(target: Target) -> bool:
    return not has_wildcard(target.kind) or not has_wildcard(target.group)


def _names(rule: Rule, shape: Shape) -> bool:
    """A wildcard never covers policies, even where another rule has them sent to us: it must stay removable."""
    return any(
        is_named(target)
        and matches(target.group, shape.group)
        and (matches(target.kind, shape.kind) or matches(target.kind, shape.resource))
        for target in rule.match.targets
    )


def _asked_version(request: Request) -> str:
    return text_at(request.raw, "requestResource", "version")


def _write_of(request: Request) -> Write:
    shape = request.shape
    return Write(shape.group, f"{shape.resource}/{shape.subresource}".removesuffix("/"), shape.operation)


def _outside(request: Request, namespace: str) -> OutsideJurisdiction:
    place = f'namespace "{request.namespace}"' if request.scoped_namespace else "a cluster-scoped object"
    return OutsideJurisdiction(f'this webhook serves only namespace "{namespace}", and the review is for {place}')
