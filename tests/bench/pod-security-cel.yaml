# The checks of config/policies/pod-security-*.yaml in CEL. Each rule is a policy, so that a denial names every fault.
apiVersion: policies.kyverno.io/v1alpha1
kind: ValidatingPolicy
metadata:
  name: no-host-namespaces
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  validations:
    - message: The Pod breaks no-host-namespaces.
      expression: >-
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) &&
        !object.spec.?hostIPC.orValue(false)
---
apiVersion: policies.kyverno.io/v1alpha1
kind: ValidatingPolicy
metadata:
  name: no-privileged-containers
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  variables:
    - name: containers
      expression: >-
        object.spec.containers + object.spec.?initContainers.orValue([]) +
        object.spec.?ephemeralContainers.orValue([])
  validations:
    - message: The Pod breaks no-privileged-containers.
      expression: >-
        variables.containers.all(c, !c.?securityContext.?privileged.orValue(false))
---
apiVersion: policies.kyverno.io/v1alpha1
kind: ValidatingPolicy
metadata:
  name: no-host-processes
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  variables:
    - name: containers
      expression: >-
        object.spec.containers + object.spec.?initContainers.orValue([]) +
        object.spec.?ephemeralContainers.orValue([])
    - name: contexts
      expression: >-
        variables.containers.map(c, c.?securityContext.orValue({})) + [object.spec.?securityContext.orValue({})]
  validations:
    - message: The Pod breaks no-host-processes.
      expression: >-
        variables.contexts.all(s, !s.?windowsOptions.?hostProcess.orValue(false))
---
apiVersion: policies.kyverno.io/v1alpha1
kind: ValidatingPolicy
metadata:
  name: default-capabilities-only
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  variables:
    - name: containers
      expression: >-
        object.spec.containers + object.spec.?initContainers.orValue([]) +
        object.spec.?ephemeralContainers.orValue([])
  validations:
    - message: The Pod breaks default-capabilities-only.
      expression: >-
        variables.containers.all(c, c.?securityContext.?capabilities.?add.orValue([]).all(name, name in
        ['AUDIT_WRITE', 'CHOWN', 'DAC_OVERRIDE', 'FOWNER', 'FSETID', 'KILL', 'MKNOD', 'NET_BIND_SERVICE', 'SETFCAP',
        'SETGID', 'SETPCAP', 'SETUID', 'SYS_CHROOT']))
---
apiVersion: policies.kyverno.io/v1alpha1
kind: ValidatingPolicy
metadata:
  name: no-host-paths
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  validations:
    - message: The Pod breaks no-host-paths.
      expression: >-
        object.spec.?volumes.orValue([]).all(v, !has(v.hostPath))
---
apiVersion: policies.kyverno.io/v1alpha1
kind: ValidatingPolicy
metadata:
  name: no-host-ports
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  variables:
    - name: containers
      expression: >-
        object.spec.containers + object.spec.?initContainers.orValue([]) +
        object.spec.?ephemeralContainers.orValue([])
  validations:
    - message: The Pod breaks no-host-ports.
      expression: >-
        variables.containers.all(c, c.?ports.orValue([]).all(p, p.?hostPort.orValue(0) == 0))
---
apiVersion: policies.kyverno.io/v1alpha1
kind: ValidatingPolicy
metadata:
  name: no-probe-hosts
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  variables:
    - name: containers
      expression: >-
        object.spec.containers + object.spec.?initContainers.orValue([]) +
        object.spec.?ephemeralContainers.orValue([])
  validations:
    - message: The Pod breaks no-probe-hosts.
      expression: >-
        variables.containers.all(c, [c.?livenessProbe, c.?readinessProbe, c.?startupProbe, c.?lifecycle.?postStart,
        c.?lifecycle.?preStop].all(p, !p.?httpGet.?host.hasValue() && !p.?tcpSocket.?host.hasValue()))
---
apiVersion: policies.kyverno.io/v1alpha1
kind: ValidatingPolicy
metadata:
  name: apparmor-confined
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  variables:
    - name: containers
      expression: >-
        object.spec.containers + object.spec.?initContainers.orValue([]) +
        object.spec.?ephemeralContainers.orValue([])
    - name: contexts
      expression: >-
        variables.containers.map(c, c.?securityContext.orValue({})) + [object.spec.?securityContext.orValue({})]
  validations:
    - message: The Pod breaks apparmor-confined.
      expression: >-
        object.metadata.?annotations.orValue({}).all(key,
        !key.startsWith('container.apparmor.security.beta.kubernetes.io/') || object.metadata.annotations[key] ==
        'runtime/default' || object.metadata.annotations[key].startsWith('localhost/')) && variables.contexts.all(s,
        s.?appArmorProfile.?type.orValue('RuntimeDefault') in ['RuntimeDefault', 'Localhost'])
---
apiVersion: policies.kyverno.io/v1alpha1
kind: ValidatingPolicy
metadata:
  name: selinux-container-types
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  variables:
    - name: containers
      expression: >-
        object.spec.containers + object.spec.?initContainers.orValue([]) +
        object.spec.?ephemeralContainers.orValue([])
    - name: contexts
      expression: >-
        variables.containers.map(c, c.?securityContext.orValue({})) + [object.spec.?securityContext.orValue({})]
  validations:
    - message: The Pod breaks selinux-container-types.
      expression: >-
        variables.contexts.all(s, !has(s.seLinuxOptions) || (!has(s.seLinuxOptions.user) &&
        !has(s.seLinuxOptions.role) && s.seLinuxOptions.?type.orValue('container_t') in ['container_t',
        'container_init_t', 'container_kvm_t', 'container_engine_t']))
---
apiVersion: policies.kyverno.io/v1alpha1
kind: ValidatingPolicy
metadata:
  name: masked-proc
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  variables:
    - name: containers
      expression: >-
        object.spec.containers + object.spec.?initContainers.orValue([]) +
        object.spec.?ephemeralContainers.orValue([])
  validations:
    - message: The Pod breaks masked-proc.
      expression: >-
        variables.containers.all(c, c.?securityContext.?procMount.orValue('Default') == 'Default')
---
apiVersion: policies.kyverno.io/v1alpha1
kind: ValidatingPolicy
metadata:
  name: seccomp-not-unconfined
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  variables:
    - name: containers
      expression: >-
        object.spec.containers + object.spec.?initContainers.orValue([]) +
        object.spec.?ephemeralContainers.orValue([])
    - name: contexts
      expression: >-
        variables.containers.map(c, c.?securityContext.orValue({})) + [object.spec.?securityContext.orValue({})]
  validations:
    - message: The Pod breaks seccomp-not-unconfined.
      expression: >-
        variables.contexts.all(s, s.?seccompProfile.?type.orValue('RuntimeDefault') in ['RuntimeDefault',
        'Localhost'])
---
apiVersion: policies.kyverno.io/v1alpha1
kind: ValidatingPolicy
metadata:
  name: safe-sysctls-only
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  validations:
    - message: The Pod breaks safe-sysctls-only.
      expression: >-
        object.spec.?securityContext.?sysctls.orValue([]).all(s, s.name in ['kernel.shm_rmid_forced',
        'net.ipv4.ip_local_port_range', 'net.ipv4.ip_local_reserved_ports', 'net.ipv4.ip_unprivileged_port_start',
        'net.ipv4.ping_group_range', 'net.ipv4.tcp_fin_timeout', 'net.ipv4.tcp_keepalive_intvl',
        'net.ipv4.tcp_keepalive_probes', 'net.ipv4.tcp_keepalive_time', 'net.ipv4.tcp_rmem',
        'net.ipv4.tcp_syncookies', 'net.ipv4.tcp_wmem'])
---
apiVersion: policies.kyverno.io/v1alpha1
kind: ValidatingPolicy
metadata:
  name: plain-volume-types
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  validations:
    - message: The Pod breaks plain-volume-types.
      expression: >-
        object.spec.?volumes.orValue([]).all(v, v.all(key, key in ['name', 'configMap', 'csi', 'downwardAPI',
        'emptyDir', 'ephemeral', 'image', 'persistentVolumeClaim', 'projected', 'secret']))
---
apiVersion: policies.kyverno.io/v1alpha1
kind: ValidatingPolicy
metadata:
  name: no-privilege-escalation
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  variables:
    - name: containers
      expression: >-
        object.spec.containers + object.spec.?initContainers.orValue([]) +
        object.spec.?ephemeralContainers.orValue([])
    - name: windows
      expression: >-
        object.spec.?os.?name.orValue('linux') == 'windows'
  validations:
    - message: The Pod breaks no-privilege-escalation.
      expression: >-
        variables.windows || variables.containers.all(c, !c.?securityContext.?allowPrivilegeEscalation.orValue(true))
---
apiVersion: policies.kyverno.io/v1alpha1
kind: ValidatingPolicy
metadata:
  name: run-as-non-root
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  variables:
    - name: containers
      expression: >-
        object.spec.containers + object.spec.?initContainers.orValue([]) +
        object.spec.?ephemeralContainers.orValue([])
    - name: contexts
      expression: >-
        variables.containers.map(c, c.?securityContext.orValue({})) + [object.spec.?securityContext.orValue({})]
  validations:
    - message: The Pod breaks run-as-non-root.
      expression: >-
        variables.contexts.all(s, s.?runAsNonRoot.orValue(true)) &&
        (object.spec.?securityContext.?runAsNonRoot.orValue(false) || variables.containers.all(c,
        c.?securityContext.?runAsNonRoot.orValue(false)))
---
apiVersion: policies.kyverno.io/v1alpha1
kind: ValidatingPolicy
metadata:
  name: no-root-user
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  variables:
    - name: containers
      expression: >-
        object.spec.containers + object.spec.?initContainers.orValue([]) +
        object.spec.?ephemeralContainers.orValue([])
    - name: contexts
      expression: >-
        variables.containers.map(c, c.?securityContext.orValue({})) + [object.spec.?securityContext.orValue({})]
  validations:
    - message: The Pod breaks no-root-user.
      expression: >-
        variables.contexts.all(s, s.?runAsUser.orValue(1) > 0)
---
apiVersion: policies.kyverno.io/v1alpha1
kind: ValidatingPolicy
metadata:
  name: seccomp-required
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  variables:
    - name: containers
      expression: >-
        object.spec.containers + object.spec.?initContainers.orValue([]) +
        object.spec.?ephemeralContainers.orValue([])
    - name: windows
      expression: >-
        object.spec.?os.?name.orValue('linux') == 'windows'
  validations:
    - message: The Pod breaks seccomp-required.
      expression: >-
        variables.windows || object.spec.?securityContext.?seccompProfile.?type.orValue('') in ['RuntimeDefault',
        'Localhost'] || variables.containers.all(c, c.?securityContext.?seccompProfile.?type.orValue('') in
        ['RuntimeDefault', 'Localhost'])
---
apiVersion: policies.kyverno.io/v1alpha1
kind: ValidatingPolicy
metadata:
  name: drop-all-capabilities
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  variables:
    - name: containers
      expression: >-
        object.spec.containers + object.spec.?initContainers.orValue([]) +
        object.spec.?ephemeralContainers.orValue([])
    - name: windows
      expression: >-
        object.spec.?os.?name.orValue('linux') == 'windows'
  validations:
    - message: The Pod breaks drop-all-capabilities.
      expression: >-
        variables.windows || variables.containers.all(c, 'ALL' in c.?securityContext.?capabilities.?drop.orValue([])
        && c.?securityContext.?capabilities.?add.orValue([]).all(name, name == 'NET_BIND_SERVICE'))
