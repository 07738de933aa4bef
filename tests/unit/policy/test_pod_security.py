import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import insecure_pods, reviews
from tests.support.engine import NO_AUTOGEN, Run, data, load, problems


def pod_with(context="{}", **spec):
    pod = reviews.restricted_pod(**spec)
    pod["spec"]["containers"][0]["securityContext"] |= data(context)
    return pod


def judge(resource, settings="level: restricted", *others, operation="CREATE", **options):
    policy = reviews.policy(kinds=[resource["kind"]], annotations=NO_AUTOGEN, validate={"podSecurity": data(settings)})
    return Run(load(policy, *others, **options), resource, operation, **options)


def excluding(resource, exclusions, level="baseline"):
    return judge(resource, {"level": level, "exclude": data(exclusions)}).status


def test_levels():
    levels = [f"level: {level}" for level in ("privileged", "baseline", "restricted")]
    assert [judge(reviews.pod(hostPID=True), level).status for level in levels] == ["pass", "fail", "fail"]
    assert [judge(reviews.pod(), level).status for level in levels] == ["pass", "pass", "fail"]
    assert [judge(reviews.restricted_pod(), level).status for level in levels] == ["pass", "pass", "pass"]


def test_versions():
    pod = reviews.pod(securityContext={"sysctls": [{"name": "net.ipv4.tcp_keepalive_time"}]})
    statuses = [judge(pod, {"level": "baseline", "version": f"v1.{minor}"}).status for minor in (28, 29, 99)]
    assert statuses == ["fail", "pass", "pass"]


def test_the_message_names_each_field_where_it_stands():
    pod = pod_with("{allowPrivilegeEscalation: null, capabilities: {drop: [ALL], add: [KILL, CHOWN]}}")
    assert judge(reviews.deployment(pod)).message == (
        "Validation rule 'check' failed. It violates PodSecurity \"restricted:latest\": "
        "(Forbidden reason: allowPrivilegeEscalation != false, field error list: "
        "[spec.template.spec.containers[0].securityContext.allowPrivilegeEscalation is forbidden, "
        "forbidden values found: nil])"
        "(Forbidden reason: unrestricted capabilities, field error list: "
        "[spec.template.spec.containers[0].securityContext.capabilities.add is forbidden, "
        "forbidden values found: [CHOWN KILL]])"
    )


def test_a_cron_job_is_judged_by_its_pod_template():
    template = {"metadata": {"annotations": {"container.apparmor.security.beta.kubernetes.io/app": "unconfined"}}}
    job = {"apiVersion": "batch/v1", "kind": "CronJob", "spec": {"jobTemplate": {"spec": {"template": template}}}}
    assert "spec.jobTemplate.spec.template.metadata.annotations[" in judge(job, "level: baseline").message


def test_other_kinds():
    rollout = reviews.deployment(reviews.pod()) | {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}
    assert judge(rollout).status == "fail"
    assert judge(reviews.config_map()).status == "error"


def test_ephemeral_containers_count_and_a_delete_does_not():
    pod = reviews.pod(ephemeralContainers=[{"name": "debug", "securityContext": {"privileged": True}}])
    assert judge(pod, "level: baseline").status == "fail"
    assert judge(pod, "level: baseline", operation="DELETE").outcome is None


ADD = "controlName: Capabilities, restrictedField: 'spec.containers[*].securityContext.capabilities.add'"


@pytest.mark.parametrize(
    ("exclusion", "status"),
    [
        ("controlName: Capabilities, images: ['registry.example/*']", "pass"),
        ("controlName: Capabilities, images: ['other.example/*']", "fail"),
        ("controlName: Host Ports, images: ['*']", "fail"),
        (f"{ADD}, images: ['*'], values: [NET_ADMIN, 'SYS_*']", "pass"),
        (f"{ADD}, images: ['*'], values: [NET_ADMIN]", "fail"),
        (f"{ADD.replace('.containers', '.initContainers')}, images: ['*'], values: ['*']", "fail"),
    ],
)
def test_excluding_containers(exclusion, status):
    assert excluding(pod_with("capabilities: {add: [NET_ADMIN, SYS_TIME]}"), f"[{{{exclusion}}}]") == status


def test_an_exclusion_covers_the_pod_or_containers_and_not_both():
    unconfined = {"seccompProfile": {"type": "Unconfined"}}
    pod = pod_with(unconfined, securityContext=unconfined)
    of_pod, of_containers = {"controlName": "Seccomp"}, {"controlName": "Seccomp", "images": ["*"]}
    statuses = [excluding(pod, exclusions) for exclusions in ([of_pod], [of_containers], [of_pod, of_containers])]
    assert statuses == ["fail", "fail", "pass"]


def test_a_pod_level_exclusion_covers_what_an_only_container_leaves_unset():
    pod = pod_with(securityContext={"runAsNonRoot": True})
    assert excluding(pod, "[{controlName: Seccomp}]", "restricted") == "pass"
    pod["spec"]["containers"] *= 2
    assert excluding(pod, "[{controlName: Seccomp}]", "restricted") == "fail"


def test_a_pod_level_exclusion_lets_an_only_container_run_as_root():
    pod = pod_with("{runAsNonRoot: false, seccompProfile: {type: RuntimeDefault}}", securityContext={})
    assert excluding(pod, "[{controlName: Running as Non-root}]", "restricted") == "pass"
    pod["spec"]["initContainers"] = pod["spec"]["containers"]
    assert excluding(pod, "[{controlName: Running as Non-root}]", "restricted") == "fail"


def host_paths(*paths):
    return reviews.pod(volumes=[{"name": "v", "hostPath": {"path": path}} for path in paths])


LOGS_ONLY = "[{controlName: HostPath Volumes, restrictedField: 'spec.volumes[*].hostPath', values: ['/var/log*']}]"


def test_values_excuse_each_violation_by_itself():
    assert excluding(host_paths("/var/log", "/var/log/pods"), LOGS_ONLY) == "pass"
    assert excluding(host_paths("/etc", "/var/log"), LOGS_ONLY) == "fail"


def test_an_exception_excuses_only_its_controls():
    spec = {
        "exceptions": [{"policyName": "rules", "ruleNames": ["check"]}],
        "match": {"any": [{"resources": {"kinds": ["Pod"]}}]},
        "podSecurity": data(LOGS_ONLY),
    }
    metadata = {"name": "logs", "namespace": "default"}
    exception = {"apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": metadata, "spec": spec}
    pods = [host_paths(), host_paths("/var/log"), host_paths("/var/log", "/etc")]
    assert [judge(pod, "level: baseline", exception).status for pod in pods] == ["pass", "skip", "fail"]
    trace = "\n".join(judge(pods[2], "level: baseline", exception, explain=True).scope.trace)
    assert 'control "HostPath Volumes" excused by an exception: spec.volumes[0]' in trace
    assert 'control "HostPath Volumes" violated: spec.volumes[1]' in trace


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("level: strict", "not one of"),
        ("version: latest", "required"),
        ("{level: baseline, version: '1.30'}", 'of the form "v1.'),
        ("{level: baseline, exclude: [{controlName: Secomp}]}", 'did you mean "Seccomp"'),
        ("{level: baseline, exclude: [{controlName: Capabilities}]}", "needs images"),
        ("{level: baseline, exclude: [{controlName: Sysctls, images: ['*']}]}", "takes no images"),
        ("{level: baseline, exclude: [{controlName: Sysctls, values: [a]}]}", "need a restrictedField"),
        ("{level: baseline, exclude: [{controlName: Sysctls, restrictedField: a}]}", "needs values"),
    ],
)
def test_refusals_at_load(settings, cause):
    assert cause in problems(validate={"podSecurity": data(settings)})


@pytest.mark.parametrize(
    "pod",
    [
        pod_with("privileged: 'true'"),
        pod_with("allowPrivilegeEscalation: 0"),
        pod_with("runAsUser: '0'"),
        pod_with("capabilities: {drop: ALL}"),
        pod_with(initContainers={"name": "a"}),
        pod_with(volumes=["hostPath"]),
    ],
)
def test_a_field_of_the_wrong_type_fails(pod):
    assert judge(pod).status == "fail"


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@given(st.integers(), st.sampled_from([None, True, 0, 1.5, "x", [], [None], [[]], {}, {"type": []}, [{"name": {}}]]))
def test_any_malformed_pod_gets_a_verdict(seed, junk):
    source = random.Random(seed)
    pod = data(str(insecure_pods.generate(source, "pod")).replace("None", "null"))
    exclusions = [*data(LOGS_ONLY), data(f"{{{ADD}, images: ['*'], values: ['*']}}")]
    bundle = load(reviews.policy(validate={"podSecurity": {"level": "restricted", "exclude": exclusions}}))
    for holder, key in list(places(pod["spec"])):
        kept, holder[key] = holder[key], junk
        assert Run(bundle, pod).status in ("pass", "fail")
        holder[key] = kept
