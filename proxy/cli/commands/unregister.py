"""`admission-proxy unregister`: the emergency switch."""

import argparse
import asyncio
import shlex
from pathlib import Path
from typing import Final

from proxy.control.own_objects import fetch, remove
from proxy.control.settings import ClusterSettings, parse_name
from proxy.control.webhooks.emergency_switch import set_switch
from proxy.documents.files import InputError
from proxy.kube.client import KubeClient, in_cluster
from proxy.kube.errors import KubeError
from proxy.kube.installation import DEFAULT_NAME, NAMESPACE_ANNOTATION, Installation
from proxy.kube.reconciler import describe
from proxy.values.json import text_at

_WRITE_IN_FLIGHT: Final = 1.0
"""Seconds. A leader that read the switch just before it was thrown may still write once."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kubeconfig", type=Path, metavar="FILE", help="the cluster; in a Pod, its ServiceAccount")
    parser.add_argument("--undo", action="store_true", help="let the replicas register our webhooks again")
    parser.add_argument("--install-name", default=DEFAULT_NAME, metavar="NAME", help="as given to serve")
    parser.add_argument(
        "--install-namespace", default="", metavar="NS", help="as given to serve; found from the webhooks if they exist"
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.kubeconfig is None and not in_cluster():
        raise InputError("outside a Pod, name the cluster with --kubeconfig FILE")
    try:
        asyncio.run(_run(arguments))
    except KubeError as error:
        raise InputError(describe(error)) from None
    return 0


async def _run(arguments: argparse.Namespace) -> None:
    client = await KubeClient.connect(arguments.kubeconfig)
    try:
        installation = await _find(client, arguments.install_name, arguments.install_namespace)
        if arguments.undo:
            await _undo(client, installation)
            return
        await _withdraw(client, installation)
        undo = ["admission-proxy", "unregister", "--undo", "--install-namespace", installation.namespace]
        undo += ["--install-name", installation.name] if installation.name != DEFAULT_NAME else []
        undo += ["--kubeconfig", str(arguments.kubeconfig)] if arguments.kubeconfig else []
        print(f"No policy is enforced until you run:\n  {shlex.join(undo)}")
    finally:
        await client.close()


async def _find(client: KubeClient, name: str, namespace: str) -> Installation:
    """The webhooks know best where the replicas look for the switch."""
    try:
        settings = ClusterSettings(install_name=parse_name(name), install_namespace=namespace and parse_name(namespace))
        assumed = Installation.of(settings)
        for place in (assumed.validating, assumed.mutating):
            if (stored := await fetch(client, place)) is not None:
                noted = text_at(stored, "metadata", "annotations", NAMESPACE_ANNOTATION)
                return Installation(name, parse_name(noted or assumed.namespace))
    except ValueError as error:
        raise InputError(str(error)) from None
    if await fetch(client, assumed.switch) is None and await fetch(client, assumed.lease) is None:
        raise InputError(
            f'nothing named "{name}" is installed in "{assumed.namespace}"; see --install-name and --install-namespace'
        )
    return assumed


async def _withdraw(client: KubeClient, installation: Installation) -> None:
    problem = ""
    try:
        await set_switch(client, installation, thrown=True)
    except KubeError as error:
        problem = describe(error)  # The webhooks go all the same: they may be what is in the way.
    for pause in (_WRITE_IN_FLIGHT, 0):
        for place in (installation.validating, installation.mutating):
            if await remove(client, place):
                print(f"Removed {place}", flush=True)
        await asyncio.sleep(pause)
    if problem:
        try:
            await set_switch(client, installation, thrown=True)
        except KubeError:
            raise InputError(
                f"the webhooks are gone, but a running replica will put them back, since {installation.switch} "
                f"cannot be written: {problem}"
            ) from None


async def _undo(client: KubeClient, installation: Installation) -> None:
    if not await set_switch(client, installation, thrown=False):
        raise InputError(f"{installation.switch} says that the webhooks are not switched off")
    print("A running replica now registers the webhooks again.")
