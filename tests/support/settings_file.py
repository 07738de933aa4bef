"""`python -m tests.support.settings_file` writes config/admission-proxy.yaml from the settings' definitions."""

import dataclasses
import textwrap

from proxy.app.settings import GROUPS
from proxy.settings.parser import default_text, name_of, title_of
from tests.tools.programs import ROOT

PATH = ROOT / "config" / "admission-proxy.yaml"

HEADING = """\
# Every setting of `admission-proxy serve --config FILE`, at its default. A key is also a flag, and a flag wins.
# A key with no value is unset. Durations are Go's (500ms, 1m30s), and sizes are Kubernetes quantities (512Ki, 32Mi).
# Relative paths start from the working directory.
"""


def render():
    lines = [HEADING.rstrip()]
    for group in GROUPS:
        lines.append(f"\n# --- {title_of(group)} ---")
        for setting in dataclasses.fields(group):
            summary, value = setting.metadata["help"].removesuffix("."), default_text(setting)
            if type(setting.default) is bool:
                value = str(setting.default).lower()
            elif type(setting.default) is tuple:
                value = f"[{value}]  # each: {setting.metadata['metavar']}"
            elif not value:
                value = f" # {setting.metadata['metavar']}"
            lines += ["", *textwrap.wrap(f"# {summary[0].upper()}{summary[1:]}.", 120, subsequent_indent="# ")]
            lines.append(f"{name_of(setting)}: {value}")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PATH.write_text(render())
