"""What the parts of a rule compile against."""

from dataclasses import dataclass, replace

from proxy.lang.template.known_names import NameCheck, declared_names
from proxy.lang.template.variables import Names
from proxy.model.rule import Policy
from proxy.policy.facts import FactRecorder
from proxy.policy.lookups.access import Access
from proxy.policy.options import CompileOptions


@dataclass(frozen=True, slots=True)
class Environment:
    names: Names
    options: CompileOptions
    access: Access
    policy: Policy
    recorder: FactRecorder

    @classmethod
    def of(cls, policy: Policy, options: CompileOptions) -> "Environment":
        others = NameCheck(options.given_names, frozenset(declared_names(policy.document.get("spec"))))
        recorder = FactRecorder()
        names = Names(explain=options.explain, offline=options.offline, others=others, recorder=recorder)
        return cls(names, options, Access(policy, options, recorder), policy, recorder)

    def with_names(self, names: Names) -> "Environment":
        return replace(self, names=names)
