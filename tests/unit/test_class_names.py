"""A class name means one thing in the whole source, so that a search for it finds the right class."""

import ast
from collections import defaultdict
from pathlib import Path

import proxy


def test_no_two_classes_share_a_name():
    root = Path(proxy.__file__).parent
    places = defaultdict(list)
    for path in root.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                places[node.name.lstrip("_")].append(f"{path.relative_to(root)}:{node.lineno}")
    assert len(places) > 100
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
