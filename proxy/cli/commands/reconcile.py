"""`admission-proxy reconcile`"""

import argparse

from proxy.app.background_settings import add_background_flags, background_settings
from proxy.cli.output.printable import printable
from proxy.reconcile.settings import ReconcileSettings


def configure(parser: argparse.ArgumentParser) -> None:
    add_background_flags(parser, (ReconcileSettings,))


def run(arguments: argparse.Namespace) -> int:
    settings = background_settings(arguments, (ReconcileSettings,))
    from proxy.app.background import run_in_background
    from proxy.app.reconcile import build_reconcile

    return run_in_background("reconcile", settings, lambda process: build_reconcile(process, printable))
