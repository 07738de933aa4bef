"""The one compiled form that classic and CEL policies share."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Final, NamedTuple, Protocol

from proxy.documents.fields import FieldPath, Problem
from proxy.model.facts import NO_FACTS, RuleFacts, ScanFacts
from proxy.model.request import Shape
from proxy.model.result import Action, Outcome, Status
from proxy.model.scope import Scope, Test
from proxy.values.json import Json, text_at

Body = Callable[[Scope], Outcome | None]
"""None means that the rule has no result for this request."""


class BodyByOperation(dict[str, Body]):
    """A body for each operation. A plan is for one operation, so it chooses once."""

    def __call__(self, scope: Scope) -> Outcome | None:
        return self[scope.request.operation](scope)


class Phase(StrEnum):
    MUTATE = "mutate"
    VALIDATE = "validate"
    GENERATE = "generate"
    MUTATE_EXISTING = "mutate-existing"
    DELETE = "delete"


ADMISSION_PHASES: Final = (Phase.MUTATE, Phase.VALIDATE)
WRITE_PHASES: Final = (Phase.GENERATE, Phase.MUTATE_EXISTING, Phase.DELETE)
"""Their rules return what they want written. Admission never runs them, and they have no webhook."""


class Target(NamedTuple):
    """Requests that a rule may match, for registration. Any part may hold wildcards."""

    group: str
    version: str
    kind: str
    """A kind or a plural name. With a subresource, that of the parent."""
    subresource: str
    operations: frozenset[str]
    implied: bool = False
    """Set by autogen: the kinds that are left out by default stay out, as they do for a wildcard."""


class Matcher(Protocol):
    @property
    def targets(self) -> Sequence[Target]: ...

    @property
    def outline(self) -> Hashable:
        """Equal for matchers that agree in `targets` and `covers`."""

    @property
    def namespaces(self) -> frozenset[str] | None:
        """The only values of `Shape.namespace` that can match, or None when there is no such list."""

    def covers(self, shape: Shape) -> bool:
        """Whether a request of this shape can match in some namespace. It ignores `shape.namespace`."""

    def narrow(self, shape: Shape) -> bool | Test:
        """The verdict if the shape settles it, or else the test that is left for each request."""

    def explain(self, scope: Scope) -> str:
        """Why this request matches or does not."""


@dataclass(eq=False, slots=True)
class Policy:
    kind: str
    name: str
    namespace: str
    document: Json
    fail_closed: bool = True
    apply_one: bool = False
    """`applyRules: One`: the first rule that passes or fails is the last to run."""
    admission: bool = True
    """False for a policy that the webhook leaves out."""
    reinvoke: bool = False
    """Whether a mutation asks to run again after later ones changed the object."""
    warns_of_mutations: bool = False
    """Whether the requester is told of each rule that changed the object."""
    offline: bool = False
    """Whether a values file may stand in for its variables."""
    rules: list["Rule"] = field(default_factory=list)
    write_rules: list["Rule"] = field(default_factory=list)
    """Those of `WRITE_PHASES`. They are kept apart from `rules`, so that nothing that judges requests meets them."""
    problems: list[Problem] = field(default_factory=list)
    """A rule with a problem is still in `rules` if its match is known, and gives an error when it runs."""
    rule_names: tuple[str, ...] = ()
    """Those of all rules that its author wrote, even of one that cannot run. Empty for kinds without named rules."""
    scan_facts: ScanFacts | None = None
    """Ask `policy.scan_facts.scan_facts`, which fills it in on first use."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def uid(self) -> str:
        return text_at(self.document, "metadata", "uid")

    def path_of_rule(self, name: str) -> FieldPath:
        """Where it is written, for a message."""
        return ("spec", "rules", self.rule_names.index(name)) if name in self.rule_names else ("spec",)

    def is_compiled_from(self, document: Json) -> bool:
        """Whether from this very object, and not from an equal one."""
        return self.document is document

    @property
    def all_rules(self) -> list["Rule"]:
        return self.rules + self.write_rules

    @property
    def annotations(self) -> Mapping[str, Json]:
        return self.document["metadata"].get("annotations") or {}


@dataclass(eq=False, slots=True, kw_only=True)
class Rule:
    policy: Policy
    name: str
    """Empty for the kinds that have no named rules."""
    phase: Phase
    match: Matcher
    build: Callable[[], Body]
    """Gives the body. It is called when a request first needs the rule, so autogen costs nothing until then."""
    timeout: float
    action: Action | Callable[[Scope], Action]
    """A function where it depends on the namespace. DENY for a mutation, whose errors refuse the request."""
    may_deny: bool
    generated_from: str | None = None
    """For an autogen rule, the name of the rule that it was made from."""

    for_update: Callable[[Body, Callable[[Body], Body]], Body] | None = None
    """Wraps the body for an UPDATE. Its second argument puts another body under the rule's exceptions."""

    facts: RuleFacts = NO_FACTS

    @property
    def title(self) -> str:
        """How output names it: `policy/rule`, or the policy alone for a kind without named rules."""
        return f"{self.policy.key}/{self.name}" if self.name else self.policy.key

    def action_for(self, scope: Scope) -> Action:
        return self.action if isinstance(self.action, Action) else self.action(scope)

    @property
    def fails_closed(self) -> bool:
        """Whether it belongs on the webhook that refuses requests when we cannot answer."""
        # Rules that stop one another must run in the same call.
        group = self.policy.rules if self.policy.apply_one else (self,)
        return self.policy.fail_closed and any(rule.may_deny for rule in group)


@dataclass(eq=False, slots=True)
class PolicyException:
    """A PolicyException of either API group."""

    name: str
    namespace: str
    document: Json
    covers: Callable[[Rule], bool]
    applies: Test
    concerns: Callable[[Shape], bool] = lambda _: True
    """False for a shape of request that it can never apply to."""
    partial: Json = None
    """Its spec, if it excuses only a part of a rule. The rule then runs and finds it in `scope.exemptions`."""
    status: Status = Status.SKIP
    """What an excused rule reports."""
    expires: float = float("inf")
    """When it stops counting, in seconds since the epoch. `applies` looks at the clock each time."""
    problems: list[Problem] = field(default_factory=list)

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name
