"""Where the built-in kinds keep their Pod."""

from collections.abc import Mapping
from typing import Final

CONTAINER_LISTS: Final = ("initContainers", "containers", "ephemeralContainers")

TEMPLATE_PATHS: Final[Mapping[str, tuple[str, ...]]] = {
    "Pod": (),
    "DaemonSet": ("spec", "template"),
    "Deployment": ("spec", "template"),
    "Job": ("spec", "template"),
    "ReplicaSet": ("spec", "template"),
    "ReplicationController": ("spec", "template"),
    "StatefulSet": ("spec", "template"),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
}
"""The path from each kind's root to the map that holds the Pod's `metadata` and `spec`."""
