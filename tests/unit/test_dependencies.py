"""pyproject.toml names what the code imports, so that nothing arrives only as another package's dependency."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DATA_ONLY = {"tzdata"}
"""zoneinfo finds it by itself."""


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported_distributions(folder):
    modules = set()
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    # An optional package that is not installed goes by its module's name.
    installed = {"rattler": ["py-rattler"], **packages_distributions()}
    third_party = modules - sys.stdlib_module_names - {"proxy", "tests"}
    return {name_of(installed.get(module, [module])[0]) for module in third_party}


def test_the_dependencies_are_exactly_what_the_product_imports():
    assert imported_distributions("proxy") == set(map(name_of, PROJECT["dependencies"])) - DATA_ONLY


def test_what_the_tests_import_is_declared():
    extras = [each for group in PROJECT["optional-dependencies"].values() for each in group]
    assert imported_distributions("tests") <= set(map(name_of, PROJECT["dependencies"] + extras))


def test_every_imported_dependency_has_a_lower_bound():
    assert {name_of(each) for each in PROJECT["dependencies"] if ">=" not in each} == DATA_ONLY
