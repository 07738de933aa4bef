"""YAML that kubectl reads back as the same values."""

import yaml

from proxy.documents.yaml_scalars import plain_value
from proxy.values.json import Json


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Json) -> bool:
        return True


def _reads_as_text(text: str) -> bool:
    try:
        return type(plain_value(text)) is str
    except ValueError:
        return False


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    style = "|" if "\n" in text else None if _reads_as_text(text) else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def write_yaml(value: Json, sort_keys: bool) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=sort_keys, allow_unicode=True, width=2**30)
