"""Why a test cannot run here. It is decided from the test's text, so that no test reaches past loopback."""

import json
import re
from contextlib import suppress

import yaml

from tests.chainsaw.reading import command_line, documents, is_policy, load, operations

# Each pattern is sought in one view of a test: see `views`.
NEEDS = [
    ("registry", "policies", r'"(imageRegistry|verifyImages|manifests)":|ImageValidating|(?i:image\.GetMetadata)'),
    ("network", "policies", r'"service": \{|\bhttp\.(?i:get|post|client)\b'),
    ("network", "objects", r'"clientConfig": \{"(service|url|caBundle)|"kind": "APIService"'),
    ("network", "scripts", r"\b(curl|wget|oras|crane|cosign|docker|git|nc)\s|https?://"),
    ("helm", "scripts", r"\bhelm\s"),
    ("Kyverno's CLI", "scripts", r"\bkyverno (apply|test|migrate)\b"),
    ("Kyverno's installation", "scripts", r"(-n|--namespace)[ =]kyverno\b|kyverno-[\w-]+-cfg"),
    ("Kyverno's installation", "named", r"WebhookConfiguration/.*/kyverno-|(Deployment|Lease|Pod)/kyverno/"),
    ("Kyverno's installation", "named", r"(?m)ConfigMap/kyverno/kyverno$|Secret/kyverno/kyverno-"),
    ("Kyverno's installation", "named", r"assert ClusterRole//kyverno:"),
    ("node", "scripts", r"kubectl\b.*\s(exec|cp|logs|attach|proxy|port-forward|evict|rollout|nodes?|-it)\s"),
    ("node", "named", r"(assert|patch|apply) Node/|wait Pod/"),
    ("node", "asserted", r'"phase": "(Running|Succeeded)"|(ready|available)Replicas|containerStatuses'),
]
FEATURES = [
    ("generate", "policies", r'"generate": \{"(?!enabled)|GeneratingPolicy"'),
    ("mutate-existing", "policies", r'"targets":|"targetMatchConstraints":|"mutateExisting": \{"enabled": true'),
    ("cleanup", "policies", r'(Cleanup|Deleting)Policy"'),
    ("cleanup", "objects", r'"cleanup\.kyverno\.io/ttl"'),
    ("reports", "named", r"(Policy|Ephemeral|Cluster| )Report/"),
    ("reports", "scripts", r"\b(c?polr|(cluster)?policyreports?)\b"),
    ("admission-policy-generation", "named", r"(assert|error) (Validating|Mutating)AdmissionPolicy"),
    ("verify-images", "policies", r'"(verifyImages|manifests)":|ImageValidatingPolicy'),
    ("validate.assert", "policies", r'"assert": \{'),
]


def views(path, spec):
    """The test as texts: its scripts, the policies and other objects that it writes, those it asserts, all names."""
    seen = {view: [] for view in ("scripts", "policies", "objects", "asserted", "named")}
    for _, _, verb, arguments, entries in operations(path, spec):
        if verb in ("script", "command"):
            texts, items = [command_line(arguments)], []
            texts += [file.read_text() for file in path.parent.glob("*.sh") if file.name in texts[0]]
            seen["scripts"] += [re.sub(r"(?m)^\s*#.*", "", text) + "\n" for text in texts]
            for name in re.findall(r"[\w./-]+\.ya?ml\b", "\n".join(texts)):
                with suppress(OSError, yaml.YAMLError):
                    items += load(path.parent / name)
        else:
            items = documents(path.parent, arguments, {each["name"]: each["value"] for each in entries})
        for item in items:
            meta = item.get("metadata") or {}
            seen["named"].append(f"{verb} {item.get('kind')}/{meta.get('namespace', '')}/{meta.get('name', '')}")
            if verb == "assert":
                seen["asserted"].append(json.dumps(item))
            elif verb != "error":
                seen["policies" if is_policy(item) else "objects"].append(json.dumps(item))
    return {view: "\n".join(texts) for view, texts in seen.items()}


def obstacles(path, spec, attempted):
    texts = views(path, spec)
    needs = {name for name, view, pattern in NEEDS if re.search(pattern, texts[view])}
    features = {name for name, view, pattern in FEATURES if re.search(pattern, texts[view])}
    found = [f"needs {name}" for name in sorted(needs)] + [f"feature {name}" for name in sorted(features - attempted)]
    return ["skipped by its authors"] * bool(spec.get("skip")) + found
