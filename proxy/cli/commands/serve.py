"""`admission-proxy serve`"""

import argparse

from proxy.app.settings import GROUPS
from proxy.server.settings import ListenSettings
from proxy.settings.parser import Settings, add_flags


def configure(parser: argparse.ArgumentParser) -> None:
    # A misspelt flag must not pass for another that begins the same.
    parser.allow_abbrev = False
    parser.add_argument("--example", action="store_true", help="print a curl command that sends a privileged Pod")
    add_flags(parser, GROUPS)


def run(arguments: argparse.Namespace) -> int:
    settings = Settings(GROUPS, arguments)
    from proxy.app.lifecycle import serve
    from proxy.app.supervision import run_process

    return run_process(lambda: serve(settings, arguments.example), settings[ListenSettings].log_level)
