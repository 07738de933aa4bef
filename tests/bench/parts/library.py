"""the Pod policies of Kyverno's library, beside the first release

The engine is tuned on every other policy, so the held-out half says what other policies can expect.
"""

import json

from proxy.documents.files import read_documents
from tests.bench.comparison import Comparison, checkout_of
from tests.bench.rule_sets import SHARED
from tests.bench.targets import Target

LIBRARY = SHARED / "chainsaw/library"
RELEASED = "daf49c4"
"""Release 0.1.0."""
TARGETS = {"validate": Target.LIBRARY_VALIDATION, "mutate": Target.LIBRARY_MUTATION}
SHARES = {"all": slice(None), "tuned half": slice(0, None, 2), "held-out half": slice(1, None, 2)}
LOOKUPS = ("apiCall", "configMap", "globalReference", "imageRegistry", "namespaceSelector")


def pod_policies(verb):
    """The ClusterPolicies whose rules all do this, that match Pods and that look nothing up. They only audit."""
    found = {}
    for file in sorted(LIBRARY.glob("**/[!.]*.yaml")):
        folders = file.relative_to(LIBRARY).parts[:-1]
        # The folders that end so hold the same policies again, in CEL.
        if file.stem != folders[-1] or folders[0].endswith(("-cel", "pol")):
            continue
        for policy in (document.value for document in read_documents(file)):
            if policy["kind"] == "ClusterPolicy" and _is_wanted(policy["spec"]["rules"], verb):
                found[policy["metadata"]["name"]] = json.loads(json.dumps(policy).replace('"Enforce"', '"Audit"'))
    return [found[name] for name in sorted(found)]


def _is_wanted(rules, verb):
    text = json.dumps(rules)
    return (
        all(verb in rule and not {"targets", "manifests"} & set(rule[verb]) for rule in rules)
        and any('"Pod"' in json.dumps(rule["match"]) for rule in rules)
        and not any(f'"{lookup}"' in text for lookup in LOOKUPS)
    )


def measure(bench, comparison):
    """Gives the target and the case of each work that it added to the comparison, or None for the tuned half."""
    if not LIBRARY.is_dir():
        print(f"  skipped, since there is no {LIBRARY}")
        return {}
    pods, targets = bench.workload("pods"), {}
    policies = {verb: pod_policies(verb) for verb in TARGETS}
    for name, share in SHARES.items():
        if bench.only_targets and name == "tuned half":
            continue
        for _ in range(bench.rounds):
            with comparison.servers(policies=[each for found in policies.values() for each in found[share]]) as proxies:
                for verb, found in policies.items():
                    work = f"library, {len(found[share])} policies that {verb} ({name})"
                    comparison.reviews(work, proxies, pods, path=f"/{verb}", batch=40, all_allowed=True)
                    targets[work] = None if name == "tuned half" else (TARGETS[verb], f"{name}: {len(found[share])}")
    return targets


def run(bench):
    comparison = Comparison(bench, checkout_of(RELEASED, bench.folder)) if LIBRARY.is_dir() else None
    for work, held_to in measure(bench, comparison).items():
        series = comparison.series[work]
        ours, theirs, *_ = series.cells()
        measured = f"{series.ratio:.2f} times: {ours}; 0.1.0 {theirs}"
        if held_to:
            target, case = held_to
            bench.target_row(target, series.ratio, measured, case)
        else:
            bench.row(work, measured)


def compare(bench, comparison):
    measure(bench, comparison)
