"""docs/design.md is a newcomer's map, so it must show the packages and files that there are."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/design.md").read_text()


def test_the_picture_shows_the_layers_in_their_order():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (layers,) = (each["layers"] for each in contracts if each.get("containers") == ["proxy"])
    picture = re.search(r"```text\n(.*?)```", PAGE, re.DOTALL)[1]
    assert re.findall(r"^  ([a-z]+) ", picture, re.MULTILINE) == layers


def test_every_path_that_it_names_exists():
    paths = re.findall(r"`(\w+/(?:[\w/-]*/|[\w/-]+\.\w+)?)`", PAGE)
    assert len(paths) > 50
    assert [path for path in paths if not ((ROOT / "proxy" / path).exists() or (ROOT / path).exists())] == []
