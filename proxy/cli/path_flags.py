"""Flags that take paths. A shell's glob puts several after one flag, and none of them may go unread."""

import argparse
import os
from collections.abc import Callable, Sequence
from itertools import filterfalse
from pathlib import Path
from typing import Any, Final, NamedTuple

from proxy.documents.files import InputError, read_documents
from proxy.offline.input_files import STDIN, InputFiles
from proxy.policy.dispatch import is_policy_document
from proxy.values.json import text_at

_FOLLOWERS: Final = "followers"


class Follower(NamedTuple):
    """A path after a flag's first. It is more of the same, or else the POLICY argument written last."""

    path: str
    flag: str
    destination: str


class Paths(argparse.Action):
    """Repeats, and takes commas as Kyverno's list flags do. Give it `nargs="+"` to gather followers."""

    def __call__(
        self, parser: argparse.ArgumentParser, arguments: argparse.Namespace, words: Any, flag: str | None = None
    ) -> None:
        first, *rest = [words] if type(words) is str else words
        paths = [first] if os.path.lexists(first) else [each for each in first.split(",") if each]
        setattr(arguments, self.dest, [*getattr(arguments, self.dest), *paths, *rest])
        followers = [Follower(path, flag or "", self.dest) for path in rest]
        setattr(arguments, _FOLLOWERS, [*getattr(arguments, _FOLLOWERS, ()), *followers])


class OnePath(argparse.Action):
    """argparse would keep the last of two, and the first file would never be read."""

    def __call__(
        self, parser: argparse.ArgumentParser, arguments: argparse.Namespace, path: Any, flag: str | None = None
    ) -> None:
        if getattr(arguments, self.dest) not in (None, path):
            raise argparse.ArgumentError(self, "it takes one file, and was given two")
        setattr(arguments, self.dest, path)


def followers_of(arguments: argparse.Namespace) -> Sequence[Follower]:
    return getattr(arguments, _FOLLOWERS, ())


def place_followers(
    arguments: argparse.Namespace, inputs: InputFiles, stays: Callable[[Follower], bool] = lambda _: False
) -> None:
    """Move to the policies each follower that holds some, unless it `stays` with its flag."""
    has_policies = bool(arguments.policies or arguments.cluster)
    for follower in filterfalse(stays, followers_of(arguments)):
        path, flag, _ = follower
        # A pipe can be read only once, so it may hold anything.
        policies, exceptions, others = _Contents(True, True, True) if is_pipe(path) else _contents(path, inputs)
        if not (policies or exceptions):
            continue
        if has_policies and (exceptions or others):
            # Taken as policy, a manifest would go unjudged, or an exception among the manifests would count.
            doubt = "is a pipe" if is_pipe(path) else "holds a policy" if policies else "holds an exception"
            raise InputError(
                f"{path} follows {flag} and {doubt}, so it is not clear "
                f"what it is for: name it before {flag} to run it, or give it its own {flag}"
            )
        move_to_policies(arguments, follower)


def move_to_policies(arguments: argparse.Namespace, follower: Follower) -> None:
    getattr(arguments, follower.destination).remove(follower.path)
    arguments.policies.append(follower.path)


class _Contents(NamedTuple):
    policies: bool
    exceptions: bool
    others: bool


def is_pipe(path: str) -> bool:
    return path == STDIN or Path(path).is_fifo()


def _contents(path: str, inputs: InputFiles) -> _Contents:
    kinds = {
        text_at(document.value, "kind") if is_policy_document(document.value) else ""
        for file in inputs.files([path])
        for document in read_documents(file, inputs.limits)
    }
    return _Contents(bool(kinds - {"", "PolicyException"}), "PolicyException" in kinds, "" in kinds)
