"""5,000 more rules, for other kinds and other namespaces"""

import threading
import time

import yaml

from tests.bench import load
from tests.bench.harness import memory
from tests.support.proxy import write_documents
from tests.support.reviews import label_policy

FILES, POLICIES_A_FILE = 100, 50


def other_policy(number, label="owner"):
    if number % 2:
        return label_policy(f"{label}-{number}", name=f"p{number}", kinds=[f"example.com/v1/Widget{number}"])
    return label_policy(f"{label}-{number}", name=f"p{number}", namespace=f"elsewhere-{number}")


def write_file(folder, index, first_label="owner"):
    numbers = range(index * POLICIES_A_FILE, (index + 1) * POLICIES_A_FILE)
    policies = [other_policy(numbers[0], first_label), *map(other_policy, numbers[1:])]
    write_documents(folder / f"{index}.yaml", [yaml.dump(policy, Dumper=yaml.CSafeDumper) for policy in policies])


def write_folder(bench):
    folder = bench.folder / "many"
    folder.mkdir()
    for index in range(FILES):
        write_file(folder, index)
    return folder


def run(bench):
    pods, folder = bench.workload("pods"), write_folder(bench)
    base = bench.rules.flags
    with bench.serve(*base) as few:
        started = time.perf_counter()
        with bench.serve(*base, "--policies", folder) as many:
            ready = time.perf_counter() - started
            urls = {"few": f"{few.url}/validate", "many": f"{many.url}/validate"}
            for url in urls.values():
                bench.check_verdicts(url, pods)
            most = bench.in_turns({name: bench.saturating(url, pods) for name, url in urls.items()})
            share = most["many"].rate / most["few"].rate
            measured = f"{most['many'].rate:,.0f} reviews/s, {share:.0%} of the rate without"
            bench.row("5,000 more rules", measured, "90%", share >= 0.9)
            bench.row("5,000 more rules, ready", f"{ready:.2f} s, {memory(many.process):.0f} MB", "5 s", ready <= 5)

            started = time.perf_counter()
            write_file(folder, 0, "edited")
            many.wait_for_log("policy files reloaded")
            bench.row("5,000 more rules, one edited", f"in force after {time.perf_counter() - started:.2f} s")

            edit = threading.Timer(0.3, write_file, (folder, 1, "edited"))
            edit.start()
            slowest = max(exchange.seconds for exchange in load.offer(urls["many"], pods.bodies, 500, 3))
            edit.join()
            bench.row("5,000 more rules, slowest review during an edit", f"{slowest * 1e3:.0f} ms")


def compare(bench, comparison):
    pods, folder = bench.workload("pods"), write_folder(bench)
    # The first start writes the bytecode.
    with comparison.servers(*bench.rules.flags):
        pass
    for _ in range(bench.rounds):
        with comparison.servers(*bench.rules.flags, "--policies", folder) as proxies:
            comparison.record("5,000 more rules, ready", [proxies.map(comparison.start_ups.get)])
            comparison.reviews("5,000 more rules", proxies, pods)
