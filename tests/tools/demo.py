"""`make demo`: a control plane on loopback with the proxy installed, until Ctrl-C."""

import shlex
import signal
import sys
import tempfile
import textwrap
import time
from contextlib import ExitStack, suppress

import yaml

from tests.support.cluster import Cluster
from tests.support.installed import Installed
from tests.support.waiting import eventually
from tests.tools.programs import tool

POLICY = """\
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: teams
spec:
  rules:
    - name: require-team
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate:
        failureAction: Enforce
        message: Each Pod needs a team label.
        pattern: {metadata: {labels: {team: "?*"}}}
    - name: note-who-made-it
      match: {any: [{resources: {kinds: [Pod], operations: [CREATE]}}]}
      mutate:
        patchStrategicMerge:
          metadata:
            annotations:
              created-by: "{{ request.userInfo.username }}"
"""


def say(text):
    print(text, flush=True)


def show(cluster, command):
    done = cluster.kubectl(*shlex.split(command), check=False)
    say(f"  $ kubectl {command}\n{textwrap.indent((done.stdout + done.stderr).strip(), '  ')}")


def demonstrate(cluster, installed):
    say(f"\nApplying a policy:\n\n{textwrap.indent(POLICY, '  ')}")
    installed.enforce(yaml.safe_load(POLICY))
    # The API server takes up each of the two webhook configurations a moment after it is stored.
    eventually(lambda: "annotations" in installed.try_pod(labels={"team": "shop"}).body["metadata"])
    installed.wait_for_denial()
    show(cluster, "get clusterpolicies")
    say("\nA Pod without the label is denied:\n")
    show(cluster, "run web --image=nginx:1.27")
    say("\nOne with it is admitted, and mutated:\n")
    show(cluster, "run web --image=nginx:1.27 --labels=team=shop")
    show(cluster, "get pod web -o jsonpath={.metadata.annotations}")


def on_stop_signals(handler):
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, handler)


def stop(*_):
    on_stop_signals(signal.SIG_IGN)  # A second Ctrl-C must not cut the clean-up short.
    raise KeyboardInterrupt


def main():
    on_stop_signals(stop)
    with ExitStack() as running, suppress(KeyboardInterrupt):
        folder = running.enter_context(tempfile.TemporaryDirectory(prefix="admission-proxy-demo-"))
        say("Starting etcd, kube-apiserver and the controller manager on loopback...")
        cluster = running.enter_context(Cluster(folder, controllers=True))
        say("Applying k8s/crds.yaml and k8s/install.yaml, and starting the proxy under its ServiceAccount...")
        installed = running.enter_context(Installed(cluster))
        # With this flag, a reader can follow docs/exceptions.md here.
        replica = installed.start("--exception-namespace=policy-exceptions")
        demonstrate(cluster, installed)
        say(f"""
Your turn, in another terminal. There is no node, so Pods stay Pending.

  export KUBECONFIG={shlex.quote(str(cluster.kubeconfig))}
  alias kubectl={shlex.quote(tool("kubectl"))}
  kubectl apply -f config/policies/pod-security-baseline.yaml
  kubectl wait --for=condition=Ready clusterpolicy/pod-security-baseline
  kubectl run root --image=nginx:1.27 --labels=team=shop --privileged
  tail -f {shlex.quote(str(replica.folder / "log"))}
  curl http://127.0.0.1:{replica.metrics_port}/metrics

Ctrl-C stops everything and deletes the cluster.""")
        while replica.process.poll() is None:
            time.sleep(0.5)
        sys.exit(f"The proxy ended with status {replica.process.returncode}:\n{replica.log_text()[-2000:]}")


if __name__ == "__main__":
    main()
