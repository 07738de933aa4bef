# The checks of the Pod Security policies of kyverno/policies, written directly in Rego: their OPA baseline.
# `opa run --server kyverno-pod-security.rego` answers AdmissionReviews at POST /.
package system

pod := input.request.object

containers := [c | some group in ["containers", "initContainers", "ephemeralContainers"]; some c in pod.spec[group]]

own := [s | some c in containers; s := c.securityContext]

contexts := array.concat(own, [s | s := pod.spec.securityContext])

added := {cap | some s in own; some cap in s.capabilities.add}

baseline_caps := {
	"AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD",
	"NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT",
}

safe_sysctls := {
	"kernel.shm_rmid_forced", "net.ipv4.ip_local_port_range", "net.ipv4.ip_unprivileged_port_start",
	"net.ipv4.tcp_syncookies", "net.ipv4.ping_group_range",
}

volume_keys := {"name", "configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "persistentVolumeClaim", "projected", "secret"}

deny contains "adding-capabilities" if count(added - baseline_caps) > 0

deny contains "adding-capabilities-strict" if count(added - {"NET_BIND_SERVICE"}) > 0

deny contains "host-namespaces" if { some key in ["hostPID", "hostIPC", "hostNetwork"]; pod.spec[key] }

deny contains "host-path" if pod.spec.volumes[_].hostPath

deny contains "host-ports-none" if containers[_].ports[_].hostPort != 0

deny contains "host-process-containers" if own[_].windowsOptions.hostProcess

deny contains "privileged-containers" if own[_].privileged

deny contains "check-proc-mount" if own[_].procMount != "Default"

deny contains "selinux-type" if { t := contexts[_].seLinuxOptions.type; not t in {"container_t", "container_init_t", "container_kvm_t"} }

deny contains "selinux-user-role" if { o := contexts[_].seLinuxOptions; some key in ["user", "role"]; o[key] }

deny contains "app-armor" if {
	some key, value in pod.metadata.annotations
	startswith(key, "container.apparmor.security.beta.kubernetes.io/")
	value != "runtime/default"
	not startswith(value, "localhost/")
}

deny contains "check-seccomp" if { t := contexts[_].seccompProfile.type; not t in {"RuntimeDefault", "Localhost"} }

deny contains "check-sysctls" if { some s in pod.spec.securityContext.sysctls; not s.name in safe_sysctls }

deny contains "require-drop-all" if { some c in containers; not drops_all(c) }

deny contains "privilege-escalation" if { some c in containers; not c.securityContext.allowPrivilegeEscalation == false }

deny contains "run-as-non-root-user" if contexts[_].runAsUser <= 0

deny contains "run-as-non-root" if own[_].runAsNonRoot == false

deny contains "run-as-non-root" if { not pod.spec.securityContext.runAsNonRoot; some c in containers; not c.securityContext.runAsNonRoot }

deny contains "check-seccomp-strict" if { not pod.spec.securityContext.seccompProfile.type; some c in containers; not c.securityContext.seccompProfile.type }

deny contains "restricted-volumes" if { some v in pod.spec.volumes; count(object.keys(v) - volume_keys) > 0 }

drops_all(c) if "ALL" in c.securityContext.capabilities.drop

main := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": {"uid": input.request.uid, "allowed": count(deny) == 0, "status": {"message": concat("; ", deny)}},
}
