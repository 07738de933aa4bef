"""The settings of `serve` that `scan` and `reconcile` take too, under the same names."""

import argparse
import dataclasses
from collections.abc import Sequence
from typing import Final

from proxy.app.settings import GROUPS, PolicySettings
from proxy.control.settings import ClusterSettings
from proxy.egress.settings import EgressSettings
from proxy.lookups.registry.settings import RegistrySettings
from proxy.lookups.settings import LookupSettings
from proxy.review.exclusions import ExclusionSettings
from proxy.server.settings import ListenSettings, ServerLimits
from proxy.settings.parser import Settings, add_flags, name_of, part_of

SHARED_GROUPS: Final = (
    part_of(PolicySettings, "policies", "kubeconfig", "rule_timeout", "max_alias_growth"),
    part_of(
        ClusterSettings,
        "cluster_policies",
        "exception_namespace",
        "max_namespace_policy_size",
        "install_name",
        "install_namespace",
        "lease_duration",
    ),
    part_of(ListenSettings, "metrics_listen", "log_level", title="Metrics and logs"),
    part_of(ServerLimits, "max_memory", "max_depth", "max_lookups"),
    ExclusionSettings,
    LookupSettings,
    EgressSettings,
    RegistrySettings,
)

# These hold `serve` back. A process that went on without them would do more than the file's author allows.
_RESTRAINTS: Final = frozenset({"namespace", "shadow"})


def add_background_flags(parser: argparse.ArgumentParser, own_groups: Sequence[type]) -> None:
    parser.allow_abbrev = False
    add_flags(parser, (*own_groups, *SHARED_GROUPS))


def background_settings(arguments: argparse.Namespace, own_groups: Sequence[type]) -> Settings:
    """The settings file of `serve` can be given as it is."""
    of_serve = [each for group in GROUPS for each in dataclasses.fields(group)]
    tolerated = {name_of(each) for each in of_serve} - _RESTRAINTS
    return Settings((*own_groups, *SHARED_GROUPS), arguments, tolerated)
