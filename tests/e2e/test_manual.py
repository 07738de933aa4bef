"""The tutorial and the guides work as they are written."""

from dataclasses import replace

import pytest

from tests.support.cluster import Cluster
from tests.support.installed import Installed
from tests.support.manual import EXAMPLES, Step, Terminal, blocks, steps
from tests.support.ports import free_port
from tests.support.waiting import eventually
from tests.tools.programs import tool

TUTORIAL = "docs/tutorial.md"


@pytest.mark.parametrize(
    ("page", "file"),
    [
        ("README.md", "tutorial/require-team.yaml"),
        (TUTORIAL, "tutorial/require-team.yaml"),
        (TUTORIAL, "tutorial/kyverno-test.yaml"),
        ("docs/exceptions.md", "guides/exception.yaml"),
    ],
)
def test_a_page_shows_the_file_that_it_runs(page, file):
    assert (EXAMPLES / file).read_text() in blocks(page, "yaml")


def test_other_output_than_the_page_shows_does_not_fit():
    step = Step("", "fail (... ms)\n...\npass: 1")
    assert step.fits("fail (0.1 ms)\nmore\npass: 1\n")
    assert not step.fits("pass (0.1 ms)\npass: 1")
    assert not step.fits("fail (0.1 ms)\npass: 12")


def test_the_tutorial_up_to_the_cluster(tmp_path):
    terminal = Terminal("tutorial", tmp_path)
    port = str(free_port())
    *offline, serve, curl = (
        replace(step, command=step.command.replace("8443", port))
        for step in steps(TUTORIAL)
        if not step.command.startswith("kubectl")
    )
    assert {step.command.partition("admission-proxy ")[2].split()[0] for step in offline} == {"check", "apply", "test"}
    for step in offline:
        terminal.follow(step)
    with terminal.start(f"exec {serve.command.removesuffix('&')}") as server:
        try:
            assert any('"listening"' in line for line in server.stdout)
            terminal.follow(curl)
            policy = terminal.folder / "require-team.yaml"
            policy.write_text(policy.read_text().replace("Enforce", "Audit"))
            eventually(lambda: terminal.follow(replace(curl, shown='..."allowed":true...')))
        finally:
            server.kill()


@pytest.fixture(scope="module")
def own_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("manual"), controllers=True) as cluster, Installed(cluster) as installed:
        installed.start("--exception-namespace=policy-exceptions")
        yield cluster


def follow_in_cluster(terminal, kubeconfig, chosen):
    assert chosen
    terminal.environment["KUBECONFIG"] = str(kubeconfig)
    for step in chosen:
        # A reader is slower than a policy is to take effect. A dry run can be repeated until it has.
        if "--dry-run" in step.command:
            eventually(lambda step=step: terminal.follow(step))
        else:
            terminal.follow(step)


@pytest.mark.slow
def test_the_tutorial_in_a_cluster(own_cluster, tmp_path):
    *chosen, removal = (step for step in steps(TUTORIAL) if step.command.startswith("kubectl"))
    chosen += [*steps("README.md"), removal]
    follow_in_cluster(Terminal("tutorial", tmp_path, tool("kubectl")), own_cluster.kubeconfig, chosen)


@pytest.mark.slow
def test_the_guides(own_cluster, tmp_path):
    terminal = Terminal("guides", tmp_path, tool("kubectl"))
    follow_in_cluster(terminal, own_cluster.kubeconfig, steps("docs/audit-to-enforce.md"))

    *of_the_developer, of_the_administrator = steps("docs/denied.md")
    follow_in_cluster(terminal, own_cluster.kubeconfig, [of_the_administrator])
    own_cluster.kubectl("-n", "shop", "create", "serviceaccount", "kim")
    own_cluster.kubectl("-n", "shop", "create", "rolebinding", "kim", "--clusterrole=edit", "--serviceaccount=shop:kim")
    follow_in_cluster(terminal, own_cluster.kubeconfig_for("shop", "kim"), of_the_developer)

    follow_in_cluster(terminal, own_cluster.kubeconfig, steps("docs/exceptions.md"))
