"""Every link between the manual's pages leads somewhere, and so does every page that the code or the chart names."""

import re
from functools import cache

import pytest

from tests.tools.programs import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """Relative ones only. Brackets inside code are no link."""
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"``.+?``|`[^`\n]+`", "code", prose(page)))
    return [target for target in targets if "://" not in target]


@cache
def anchors(page):
    """As GitHub makes them of headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(target, page):
    path, _, anchor = target.partition("#")
    file = page.parent / path if path else page
    return file.exists() and (not anchor or anchor in anchors(file))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    assert [target for target in links(page) if not resolves(target, page)] == []


def test_the_readme_lists_every_page():
    listed = {target.partition("#")[0] for target in links(ROOT / "README.md")}
    assert {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")} - listed == set()


def test_every_page_that_the_code_names_exists():
    named = {
        target
        for folder in ("proxy", "k8s", "config", "tests")
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".py", ".yaml", ".tpl", ".txt", ".js", ".json")
        for target in re.findall(r"(?<![\w/])docs/[\w-]+\.md(?:#[\w-]+)?", file.read_text(errors="replace"))
    }
    assert named
    assert {target for target in named if not resolves(target, ROOT / "README.md")} == set()
