import argparse
import dataclasses
from pathlib import Path

import pytest

from proxy.app.settings import GROUPS, PolicySettings
from proxy.documents.files import InputError
from proxy.server.settings import ListenSettings, ServerLimits
from proxy.settings.parser import Settings, add_flags
from proxy.settings.types import Address, parse_address, parse_size
from tests.support import settings_file


def read(*flags):
    parser = argparse.ArgumentParser()
    add_flags(parser, GROUPS)
    return Settings(GROUPS, parser.parse_args(list(map(str, flags))))


@pytest.fixture
def config(tmp_path):
    def write(text):
        path = tmp_path / "settings.yaml"
        path.write_text(text)
        return f"--config={path}"

    return write


def test_the_annotated_file_is_in_step_with_the_definitions():
    assert settings_file.PATH.read_text() == settings_file.render(), "run: python -m tests.support.settings_file"


def test_the_annotated_file_gives_the_defaults():
    settings = read("--config", settings_file.PATH)
    assert [settings[group] for group in GROUPS] == [group() for group in GROUPS]


def test_no_two_groups_share_a_name():
    names = [setting.name for group in GROUPS for setting in dataclasses.fields(group)]
    assert len(names) == len(set(names))


def test_a_flag_wins_over_the_file_and_the_file_over_the_default(config):
    file = config("listen: 0.0.0.0:1\nmax-review-size: 1Mi\nshadow: true\npolicies: [a, b]\nmax-depth: 20\n")
    settings = read(file, "--listen", "[::1]:2", "--no-shadow", "--policies", "c", "--policies", "d")
    assert settings[ListenSettings].listen == Address("::1", 2)
    assert settings[ServerLimits] == ServerLimits(max_review_size=1 << 20, max_depth=20)
    assert settings[PolicySettings] == PolicySettings(policies=(Path("c"), Path("d")), shadow=False)


def test_a_setting_that_repeats_takes_a_single_value(config):
    assert read(config("policies: a"))[PolicySettings].policies == (Path("a"),)


def test_an_empty_file_changes_nothing(config):
    assert read(config("# nothing\n"))[ServerLimits] == ServerLimits()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("shadow: true\nmax-reveiw-size: 1Mi", r'settings.yaml:2: .*unknown field .*did you mean "max-review-size"'),
        ("tls_cert: a", 'did you mean "tls-cert"'),
        ("\n\nlisten: 8443", 'settings.yaml:3: listen: "8443" is not HOST:PORT'),
        ("shadow: maybe", "shadow: expected a boolean, found a string"),
        ("max-depth: [1]", "max-depth: expected N, found a list"),
        ("max-depth: 251", "more than 250"),
        ("policies:\n- a\n- {b: c}", r"settings.yaml:3: policies\[1\]: expected PATH, found a map"),
        ("- listen", "expected a map, found a list"),
        ("shadow: true\n---\nshadow: false", "one document"),
        ("listen: [", "settings.yaml"),
    ],
)
def test_a_bad_file_names_the_place_and_the_cause(config, text, complaint):
    with pytest.raises(InputError, match=complaint):
        read(config(text))


def test_a_bad_flag_names_the_cause(capsys):
    with pytest.raises(SystemExit):
        read("--max-review-size", "big")
    assert '--max-review-size: "big" is not a size' in capsys.readouterr().err


@pytest.mark.parametrize("text", ["", "host", "host:", "host:-1", "host:65536", "host:８０"])
def test_bad_addresses(text):
    with pytest.raises(ValueError, match="HOST:PORT"):
        parse_address(text)


def test_sizes():
    assert [parse_size(text) for text in ("100", "1k", "1Ki", "2MiB")] == [100, 1000, 1024, 2 << 20]
