"""The flags with which an offline command reads from image registries."""

import argparse
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from proxy.cli.compile_flags import options_of
from proxy.documents.files import InputError

if TYPE_CHECKING:
    from proxy.offline.blocking_registry import BlockingRegistry


def add_registry_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("image registries").add_argument
    add("--registry", action="store_true", help="read images and their signatures from registries")
    summary = "a Docker config file; default $DOCKER_CONFIG/config.json, or ~/.docker/config.json"
    add("--registry-credentials", action="append", type=Path, default=[], metavar="FILE", help=summary)
    add("--trusted-root", type=Path, metavar="FILE", help="a Sigstore trusted_root.json, in place of the public one")


def registry_of(arguments: argparse.Namespace) -> "AbstractContextManager[BlockingRegistry | None]":
    if not arguments.registry:
        if arguments.registry_credentials or arguments.trusted_root:
            raise InputError("--registry-credentials and --trusted-root need --registry")
        return nullcontext()
    from proxy.lookups.registry.settings import RegistrySettings
    from proxy.offline.blocking_registry import open_registry  # Without --registry, asyncio is never imported.

    settings = RegistrySettings(tuple(arguments.registry_credentials), trusted_root=arguments.trusted_root)
    return open_registry(settings, options_of(arguments))
