"""The documented steps that remove Kyverno, run as written on a chart that is laid out as Kyverno's is."""

import json
import os
import re
import subprocess
import textwrap
from pathlib import Path

import yaml

from tests.support.cluster import Cluster
from tests.support.installed import crd
from tests.support.waiting import eventually
from tests.tools.programs import ROOT, tool

SUBCHARTS = {
    "crds": crd("kyverno.io", "ClusterPolicy", "clusterpolicies", scope="Cluster"),
    "kyverno-api": crd("policies.kyverno.io", "ValidatingPolicy", "validatingpolicies", scope="Cluster"),
}


def write_chart(folder, name, definition=None):
    (folder / "templates").mkdir(parents=True)
    (folder / "Chart.yaml").write_text(json.dumps({"apiVersion": "v2", "name": name, "version": "3.9.0"}))
    (folder / "values.yaml").write_text("annotations: {}\n")
    if definition:
        template = yaml.safe_dump(definition).replace(
            "\nmetadata:\n", "\nmetadata:\n  annotations: {{ toJson .Values.annotations }}\n"
        )
        (folder / "templates" / "crd.yaml").write_text(template)


def documented(word):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "from-kyverno.md").read_text(), re.DOTALL)
    (block,) = (each for each in blocks if word in each)
    return textwrap.dedent(block).replace("VERSION", "3.9.0")


def test_no_policy_is_lost(tmp_path):
    chart = tmp_path / "kyverno" / "kyverno"
    write_chart(chart, "kyverno")
    for name, definition in SUBCHARTS.items():
        write_chart(chart / "charts" / name, name, definition)
    policies = [
        {"apiVersion": f"{spec['group']}/v1", "kind": spec["names"]["kind"], "metadata": {"name": "kept"}}
        for spec in (each["spec"] for each in SUBCHARTS.values())
    ]
    with Cluster(tmp_path / "cluster") as cluster:
        path = os.pathsep.join([*(str(Path(tool(name)).parent) for name in ("helm", "kubectl")), os.environ["PATH"]])
        environment = {"PATH": path, "KUBECONFIG": str(cluster.kubeconfig), "HOME": str(tmp_path)}

        def shell(script, check=True):
            done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert not done.stderr and not (check and done.returncode), done.stderr
            return done.stdout

        shell("helm install kyverno kyverno/kyverno -n kyverno --create-namespace")
        for policy in policies:
            eventually(lambda policy=policy: cluster.create(policy).ok)
        assert len(shell(documented("helm get manifest")).splitlines()) == 2
        shell(documented("helm upgrade kyverno"))
        assert shell(documented("helm get manifest"), check=False) == ""
        shell("helm uninstall kyverno -n kyverno --wait")
        assert all(cluster.get(cluster.path_of(policy)) for policy in policies)
    assert len(yaml.safe_load((tmp_path / "policies.yaml").read_text())["items"]) == 2
