"""`admission-proxy serve`"""

import argparse
import gc
import sys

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
    import uvloop

    from proxy.app.lifecycle import serve
    from proxy.telemetry.logs import configure_logs, flush_logs

    configure_logs(settings[ListenSettings].log_level)
    # Reviews are freed by their reference counts, so the collector has little to find, and need never walk our code.
    gc.freeze()
    gc.set_threshold(20_000, 3, 3)
    # While a thread compiles policies, a review waits this long for the interpreter after each system call.
    sys.setswitchinterval(0.0005)
    try:
        return uvloop.run(serve(settings, arguments.example))
    finally:
        flush_logs()
