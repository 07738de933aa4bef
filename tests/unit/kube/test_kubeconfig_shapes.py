"""A kubeconfig with a part of the wrong shape is refused with the name of that part."""

import pytest

from proxy.kube.errors import ConfigError
from proxy.kube.kubeconfig import read_context

START = """
current-context: a
contexts: [{name: a, context: {cluster: a, user: a}}]
clusters: [{name: a, cluster: {server: "https://a.example"}}]
"""
OIDC = "users: [{name: a, user: {auth-provider: {name: oidc, config: %s}}}]"


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("users: 5", '"users" must be a list'),
        (OIDC % "text", '"config" must be a map'),
        (OIDC % "{idp-certificate-authority: [a]}", '"idp-certificate-authority" must be text'),
        ("preferences: 2027-13-01", "is not valid YAML"),
        ("preferences: !!bool secret", "is not valid YAML"),
    ],
)
def test_the_part_is_named(tmp_path, rest, cause):
    (tmp_path / "config").write_text(START + rest)
    with pytest.raises(ConfigError, match=cause):
        read_context([tmp_path / "config"], None)
