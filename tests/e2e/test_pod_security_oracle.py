"""validate.podSecurity beside the API server's own Pod Security admission."""

import random
import re

import pytest

from proxy.rules.pod_security.controls import CHECKS
from tests.support import insecure_pods, reviews
from tests.support.engine import Run, load

# Each side of every version at which a check changes.
VERSIONS = [
    "latest",
    *(f"v1.{minor}" for minor in (0, 7, 8, 18, 19, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33)),
]
PODS_A_VERSION = 24
# At the restricted level the API server leaves out a baseline check that a stricter one covers.
COVERED_BY = {"hostPath volumes": "restricted volume types", "non-default capabilities": "unrestricted capabilities"}


def reasons_in(message):
    plain = re.sub(r"\((?!Forbidden reason)[^()]*\)|field error list: .*?\]\)", "", message)
    plain = plain.replace("forbidden seccomp profile", "seccompProfile").replace("volume type,", "volume types,")
    return {check.reason for check in CHECKS if check.reason in plain}


@pytest.mark.parametrize("level", ["baseline", "restricted"])
def test_verdicts_and_reasons_agree(cluster, level):
    source = random.Random(level)
    seen, admitted = set(), 0
    for version in VERSIONS:
        labels = {"pod-security.kubernetes.io/enforce": level, "pod-security.kubernetes.io/enforce-version": version}
        namespace = cluster.new_namespace(labels)
        bundle = load(reviews.policy(validate={"podSecurity": {"level": level, "version": version}}))
        for _ in range(PODS_A_VERSION * (6 if version == "latest" else 1)):
            pod = insecure_pods.generate(source, "pod", namespace)
            reply = cluster.create(pod, dry_run=True)
            if reply.status == 422:
                continue
            assert reply.ok or f'violates PodSecurity "{level}:{version}"' in reply.message, reply.message
            run = Run(bundle, pod)
            found = reasons_in(run.message)
            ours = {reason for reason in found if COVERED_BY.get(reason) not in found}
            assert (run.status == "pass", ours) == (reply.ok, reasons_in(reply.message)), (pod, reply.message)
            seen |= found
            admitted += reply.ok
    assert seen == {check.reason for check in CHECKS if check.level in ("baseline", level)}
    assert admitted > 100
