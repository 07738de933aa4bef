"""`version`: print the version."""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> int:
    from importlib.metadata import version

    print(f"admission-proxy {version('admission-proxy')}")
    return 0
