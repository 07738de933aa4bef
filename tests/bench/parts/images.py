"""the Pod Security rules with every image verified against one key, and what a first verification asks of a registry"""

import subprocess
import time
from contextlib import ExitStack

from proxy.rules.patch.json_patch import apply_patch
from tests.bench.comparison import Comparison, Pair
from tests.bench.harness import memory
from tests.bench.load import BenchError
from tests.support import reviews
from tests.support.pki import new_key
from tests.support.proxy import COMMAND, write_documents
from tests.support.registry import Registry, pod_of, verifying, with_key
from tests.tools.programs import tool

IMAGES = 20


def admit(proxy, pod):
    if not proxy.allows(apply_patch(pod, reviews.patch_of(proxy.review(pod, "/mutate")))):
        raise BenchError("a signed image was denied")


def with_images(workload, images):
    for number, review in enumerate(workload.reviews):
        spec = review["request"]["object"]["spec"]
        for container in (*spec["containers"], *spec.get("initContainers", ())):
            container["image"] = images[number % len(images)]
    return workload.reviews


def first_verifications(bench, registry, proxy, key):
    for count in (1, 10):
        registry.signed(f"first{count}", key)
        before = len(registry.requests)
        admit(proxy, pod_of(*[f"{registry.host}/first{count}:v1"] * count))
        made = len(registry.requests) - before
        bench.row(f"First verification, containers of one image: {count}", f"{made} requests", "at most 4", made <= 4)


def beside_kyverno(bench, registry, policy):
    """The key is given and the log ignored, so neither program calls Sigstore."""
    write_documents(bench.folder / "images.yaml", [policy])
    programs = {"ours": (*COMMAND, "apply", f"--allow-egress={registry.url}"), "Kyverno": (tool("kyverno"), "apply")}
    for count in (1, 10):
        write_documents(bench.folder / "pod.yaml", [pod_of(*[f"{registry.host}/first1:v1"] * count)])
        figures = []
        for name, program in programs.items():
            before, began = len(registry.requests), time.monotonic()
            command = [*bench.pinned, *program, "images.yaml", "-r", "pod.yaml", "--registry"]
            env = {"HOME": str(bench.folder), "PATH": "/usr/bin:/bin"}
            done = subprocess.run(command, cwd=bench.folder, env=env, capture_output=True, text=True)
            if done.returncode or "pass: 0" in done.stdout:
                raise BenchError(f"{name} did not verify the image: {done.stdout[-300:]}{done.stderr[-300:]}")
            figures.append(f"{name} {len(registry.requests) - before} requests, {time.monotonic() - began:.2f} s")
        bench.row(f"apply --registry, containers of one image: {count}", "; ".join(figures))


def run(bench):
    key = new_key()
    attestor = with_key(key)
    attestor["keys"]["ctlog"] = {"ignoreSCT": True}
    with ExitStack() as stack:
        registry = stack.enter_context(Registry())
        policy = verifying(f"{registry.host}/*", attestor)
        allowed = f"--allow-egress={registry.url}"
        with bench.serve(allowed, policies=[policy]) as alone:
            first_verifications(bench, registry, alone, key)
        beside_kyverno(bench, registry, policy)

        tags = [f"{registry.host}/app{number}:v1" for number in range(IMAGES)]
        pinned = [f"{tag}@{registry.signed(f'app{number}', key)}" for number, tag in enumerate(tags)]
        pods = bench.workload("pinned", with_images(bench.workload("pods"), pinned))
        without = stack.enter_context(bench.serve(*bench.rules.flags))
        verifier = stack.enter_context(bench.serve(*bench.rules.flags, allowed, policies=[policy]))
        for proxy in (without, verifier):
            bench.check_verdicts(f"{proxy.url}/validate", pods)
        before = len(registry.requests)
        rates = bench.in_turns({each: bench.saturating(f"{each.url}/validate", pods) for each in (without, verifier)})
        share, made = rates[verifier].rate / rates[without].rate, len(registry.requests) - before
        bench.row("Images verified, cache warm", f"{share:.0%} of the rate: {rates[verifier]}", "60%", share >= 0.6)
        bench.row("Registry requests, cache warm", made, "0", made == 0)
        turns = Comparison(bench, None)
        turns.reviews("warm", Pair(verifier, without), pods)
        bench.row("The same, by processor time", f"{turns.series['warm'].ratio:.0%} of the rate")
        sizes = f"{memory(verifier.process):.0f} MB, and {memory(without.process):.0f} MB without the rule"
        bench.row("Memory with images verified", sizes)
