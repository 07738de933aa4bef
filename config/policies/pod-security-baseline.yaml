# The Baseline level of the Kubernetes Pod Security Standards: no known way to escalate from a Pod to its node.
# The rules name Pods, and so also cover Deployments, StatefulSets, DaemonSets, Jobs and CronJobs.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: pod-security-baseline
spec:
  validationFailureAction: Enforce
  rules:
    - name: no-host-namespaces
      match: &pods
        any:
          - resources:
              kinds: [Pod]
      validate:
        message: A Pod may not join the node's network, process or IPC namespace.
        pattern:
          spec:
            =(hostNetwork): false
            =(hostPID): false
            =(hostIPC): false

    - name: no-privileged-containers
      match: *pods
      validate:
        message: A container may not be privileged.
        pattern:
          spec:
            containers: &unprivileged
              - =(securityContext):
                  =(privileged): false
            =(initContainers): *unprivileged
            =(ephemeralContainers): *unprivileged

    - name: no-host-processes
      match: *pods
      validate:
        message: A Windows container may not run as a host process.
        pattern:
          spec:
            =(securityContext): &no-host-process
              =(windowsOptions):
                =(hostProcess): false
            containers: &no-host-processes
              - =(securityContext): *no-host-process
            =(initContainers): *no-host-processes
            =(ephemeralContainers): *no-host-processes

    - name: default-capabilities-only
      match: *pods
      validate:
        message: >-
          A container may add only AUDIT_WRITE, CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, MKNOD, NET_BIND_SERVICE,
          SETFCAP, SETGID, SETPCAP, SETUID and SYS_CHROOT.
        pattern:
          spec:
            containers: &default-capabilities
              - =(securityContext):
                  =(capabilities):
                    =(add):
                      - >-
                        AUDIT_WRITE | CHOWN | DAC_OVERRIDE | FOWNER | FSETID | KILL | MKNOD | NET_BIND_SERVICE |
                        SETFCAP | SETGID | SETPCAP | SETUID | SYS_CHROOT
            =(initContainers): *default-capabilities
            =(ephemeralContainers): *default-capabilities

    - name: no-host-paths
      match: *pods
      validate:
        message: A Pod may not mount a folder of the node.
        pattern:
          spec:
            =(volumes):
              - X(hostPath): "null"

    - name: no-host-ports
      match: *pods
      validate:
        message: A container may not take a port of the node.
        pattern:
          spec:
            containers: &no-host-ports
              - =(ports):
                  - =(hostPort): 0
            =(initContainers): *no-host-ports
            =(ephemeralContainers): *no-host-ports

    - name: no-probe-hosts
      match: *pods
      validate:
        message: A probe or a lifecycle hook may not name a host, since the kubelet would call it from the node.
        pattern:
          spec:
            containers: &no-probe-hosts
              - =(livenessProbe): &own-address
                  =(httpGet):
                    X(host): "null"
                  =(tcpSocket):
                    X(host): "null"
                =(readinessProbe): *own-address
                =(startupProbe): *own-address
                =(lifecycle):
                  =(postStart): *own-address
                  =(preStop): *own-address
            =(initContainers): *no-probe-hosts

    - name: apparmor-confined
      match: *pods
      validate:
        message: The AppArmor profile must be the runtime's default or one of the node's.
        pattern:
          =(metadata):
            =(annotations):
              =(container.apparmor.security.beta.kubernetes.io/*): runtime/default | localhost/*
          spec:
            =(securityContext): &apparmor
              =(appArmorProfile):
                =(type): RuntimeDefault | Localhost
            containers: &apparmor-containers
              - =(securityContext): *apparmor
            =(initContainers): *apparmor-containers
            =(ephemeralContainers): *apparmor-containers

    - name: selinux-container-types
      match: *pods
      validate:
        message: SELinux options may set one of the container types, and no user or role.
        pattern:
          spec:
            =(securityContext): &selinux
              =(seLinuxOptions):
                =(type): container_t | container_init_t | container_kvm_t | container_engine_t
                X(user): "null"
                X(role): "null"
            containers: &selinux-containers
              - =(securityContext): *selinux
            =(initContainers): *selinux-containers
            =(ephemeralContainers): *selinux-containers

    - name: masked-proc
      match: *pods
      validate:
        message: A container must keep the default masks on /proc.
        pattern:
          spec:
            containers: &masked-proc
              - =(securityContext):
                  =(procMount): Default
            =(initContainers): *masked-proc
            =(ephemeralContainers): *masked-proc

    - name: seccomp-not-unconfined
      match: *pods
      validate:
        message: The seccomp profile may not be Unconfined.
        pattern:
          spec:
            =(securityContext): &seccomp
              =(seccompProfile):
                =(type): RuntimeDefault | Localhost
            containers: &seccomp-containers
              - =(securityContext): *seccomp
            =(initContainers): *seccomp-containers
            =(ephemeralContainers): *seccomp-containers

    - name: safe-sysctls-only
      match: *pods
      validate:
        message: A Pod may set only the sysctls that cannot affect other Pods.
        pattern:
          spec:
            =(securityContext):
              =(sysctls):
                - name: >-
                    kernel.shm_rmid_forced | net.ipv4.ip_local_port_range | net.ipv4.ip_local_reserved_ports |
                    net.ipv4.ip_unprivileged_port_start | net.ipv4.ping_group_range | net.ipv4.tcp_fin_timeout |
                    net.ipv4.tcp_keepalive_intvl | net.ipv4.tcp_keepalive_probes | net.ipv4.tcp_keepalive_time |
                    net.ipv4.tcp_rmem | net.ipv4.tcp_syncookies | net.ipv4.tcp_wmem
