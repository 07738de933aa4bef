"""Where a fuzz run starts: the texts in the unit tests, and the policies at hand, each with an object."""

import ast
import re
from contextlib import suppress
from functools import cache

import orjson

from proxy.documents.files import InputError, parse_documents
from tests.support.reviews import restricted_pod
from tests.tools.programs import ROOT

LONGEST = 8192
DEADLINE = 0.2
"""For a rule, so that an input which takes a second has escaped its deadline."""
_FOLDERS = (ROOT / "config/policies", ROOT / "tests/conformance", ROOT.parent / "shared/conformance")


def literals(*patterns):
    """The strings in the unit test files that these patterns name."""
    files = sorted(file for pattern in patterns for file in (ROOT / "tests/unit").glob(pattern))
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
    values = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes))
    return list(dict.fromkeys(each.encode(errors="replace") if type(each) is str else each for each in values))


def doc_examples():
    pages = sorted((ROOT / "docs").glob("*.md"))
    return [block for page in pages for block in re.findall(rb"(?s)```yaml\n(.*?)```", page.read_bytes())]


def _maps(texts):
    found = []
    for text in texts:
        with suppress(InputError):
            found += [each.value for each in parse_documents(text, "seed") if type(each.value) is dict]
    return found


@cache
def cases():
    """Pairs of a policy and an object that stands beside it."""
    folders = sorted({file.parent for folder in _FOLDERS for file in folder.rglob("*.yaml")})
    groups = [doc_examples(), *([file.read_bytes() for file in sorted(each.glob("*.yaml"))] for each in folders)]
    pairs = []
    for documents in map(_maps, groups):
        policies = [each for each in documents if re.search("Policy|GlobalContext", str(each.get("kind")))]
        objects = [each for each in documents if each not in policies and {"kind", "spec"} <= each.keys()]
        pairs += [(policy, (objects or [restricted_pod()])[0]) for policy in policies]
    return pairs


def members(value, keys):
    """What stands under one of these keys, at any depth."""
    for key, member in value.items() if type(value) is dict else enumerate(value) if type(value) is list else ():
        if key in keys:
            yield member
        yield from members(member, keys)


def policy_parts(*keys):
    """With no keys, whole policies."""
    return [
        orjson.dumps([part, resource])
        for policy, resource in cases()
        for part in (members(policy, keys) if keys else [policy])
    ]


def policy_texts(*keys):
    return [part.encode() for policy, _ in cases() for part in members(policy, keys) if type(part) is str]


def suites():
    """Pairs of a test file and the documents of the files beside it."""
    found = []
    for test in sorted(file for folder in _FOLDERS for file in folder.rglob("kyverno-test.yaml")):
        files = {file.name: _maps([file.read_bytes()]) for file in sorted(test.parent.glob("*.yaml"))}
        found += [orjson.dumps([document, files]) for document in files.pop(test.name)]
    return found


def on_pair(run):
    """A target from a function of the two values in a JSON list."""

    def target(data):
        try:
            first, second = orjson.loads(data)
        except (ValueError, TypeError):
            return
        run(first, second)

    return target
