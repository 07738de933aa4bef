"""Valid Pods that stray from the restricted standard in a few random ways."""

from tests.support.reviews import restricted_pod

PROFILES = [{"type": "Unconfined"}, {"type": "RuntimeDefault"}, {"type": "Localhost", "localhostProfile": "p"}]
SYSCTLS = [
    *("kernel.shm_rmid_forced", "kernel.msgmax", "net.ipv4.ip_local_reserved_ports", "net.ipv4.tcp_keepalive_time"),
    *("net.ipv4.tcp_fin_timeout", "net.ipv4.tcp_rmem", "net.ipv4.tcp_wmem", "net.ipv4.ping_group_range"),
]
VOLUMES = [
    {"hostPath": {"path": "/data"}},
    {"nfs": {"server": "files.example", "path": "/"}},
    {"emptyDir": {}},
    {"csi": {"driver": "csi.example"}},
    {"secret": {"secretName": "s"}},
]
SHARED_CONTEXT = {
    "runAsNonRoot": [None, True, False],
    "runAsUser": [0, 1000],
    "seccompProfile": [None, *PROFILES],
    "appArmorProfile": PROFILES,
    "seLinuxOptions": [
        *({"type": name} for name in ("container_t", "container_engine_t", "spc_t")),
        *({"user": "u"}, {"role": "r"}, {"level": "s0"}),
    ],
}
POD_CONTEXT = {**SHARED_CONTEXT, "sysctls": [[{"name": name, "value": "1"}] for name in SYSCTLS]}
CONTAINER_CONTEXT = {
    **SHARED_CONTEXT,
    "allowPrivilegeEscalation": [None, True],
    "privileged": [True, False],
    "procMount": ["Default", "Unmasked"],
    "capabilities": [
        *(None, {"drop": ["NET_RAW"]}),
        *({"drop": ["ALL"], "add": [name]} for name in ("NET_BIND_SERVICE", "CHOWN", "SYS_ADMIN")),
    ],
}
CONTAINER = {
    "ports": [[{"containerPort": 80}], [{"containerPort": 80, "hostPort": 80}]],
    "livenessProbe": [{"httpGet": {"port": 80}}, {"tcpSocket": {"port": 80, "host": "other.example"}}],
    "lifecycle": [{"preStop": {"httpGet": {"port": 80, "host": "other.example"}}}],
}
SPEC = {
    "hostPID": [True, False],
    "hostIPC": [True],
    "hostNetwork": [True],
    "volumes": [[{"name": "v", **source}] for source in VOLUMES],
}
ANNOTATIONS = {
    "container.apparmor.security.beta.kubernetes.io/app": ["unconfined", "runtime/default", "localhost/p"],
    "seccomp.security.alpha.kubernetes.io/pod": ["unconfined", "runtime/default"],
    "container.seccomp.security.alpha.kubernetes.io/app": ["unconfined", "docker/default"],
}


def generate(random, name, namespace="default"):
    """Some are invalid all the same, as when an annotation contradicts its field."""
    pod = restricted_pod(name, namespace=namespace)
    spec = pod["spec"]
    containers = list(spec["containers"])
    for group in ("containers", "initContainers"):
        if random.random() < 0.4:
            extra = restricted_pod()["spec"]["containers"][0] | {"name": group.lower(), "image": "other.example/x:1"}
            spec.setdefault(group, []).append(extra)
            containers.append(extra)
    if random.random() < 0.08:
        return _windows(pod, containers, random)
    for _ in range(random.randint(0, 3)):
        container = random.choice(containers)
        holder, choices = random.choice(
            [
                *[(spec["securityContext"], POD_CONTEXT), (container["securityContext"], CONTAINER_CONTEXT)] * 3,
                (container, CONTAINER),
                (spec, SPEC),
                (pod["metadata"].setdefault("annotations", {}), ANNOTATIONS),
            ]
        )
        key = random.choice(list(choices))
        holder[key] = random.choice(choices[key])
    for container in containers:
        context = container["securityContext"]
        if context.get("privileged"):
            context["allowPrivilegeEscalation"] = None
        if context.get("procMount") == "Unmasked":
            spec["hostUsers"] = False
    return pod


def _windows(pod, containers, random):
    context = {"runAsNonRoot": True}
    pod["spec"] |= {"os": {"name": "windows"}, "securityContext": context}
    for container in containers:
        del container["securityContext"]
    if random.random() < 0.4:
        pod["spec"]["hostNetwork"] = True
        context["windowsOptions"] = {"hostProcess": True}
    return pod
