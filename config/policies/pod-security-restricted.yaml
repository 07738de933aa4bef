# What the Restricted level of the Kubernetes Pod Security Standards adds to Baseline.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: pod-security-restricted
spec:
  validationFailureAction: Enforce
  rules:
    - name: plain-volume-types
      match: &pods
        any:
          - resources:
              kinds: [Pod]
              # A `deny` judges a DELETE too, and a Pod that breaks it could then never be removed.
              operations: [CREATE, UPDATE]
      validate:
        message: >-
          A volume must be a configMap, csi, downwardAPI, emptyDir, ephemeral, image, persistentVolumeClaim, projected
          or secret.
        deny:
          conditions:
            any:
              - key: "{{ request.object.spec.volumes[].keys(@)[] || `[]` }}"
                operator: AnyNotIn
                value:
                  [name, configMap, csi, downwardAPI, emptyDir, ephemeral, image, persistentVolumeClaim, projected, secret]

    - name: no-privilege-escalation
      match: *pods
      # The API server refuses these settings on a Windows Pod.
      preconditions: &not-windows
        all:
          - key: "{{ request.object.spec.os.name || 'linux' }}"
            operator: NotEquals
            value: windows
      validate:
        message: Each container must set securityContext.allowPrivilegeEscalation to false.
        pattern:
          spec:
            containers: &no-escalation
              - securityContext:
                  allowPrivilegeEscalation: false
            =(initContainers): *no-escalation
            =(ephemeralContainers): *no-escalation

    - name: run-as-non-root
      match: *pods
      validate:
        message: Set securityContext.runAsNonRoot to true on the Pod or on each container, and nowhere to false.
        anyPattern:
          - spec:
              securityContext:
                runAsNonRoot: true
              containers: &not-root
                - =(securityContext):
                    =(runAsNonRoot): true
              =(initContainers): *not-root
              =(ephemeralContainers): *not-root
          - spec:
              =(securityContext):
                =(runAsNonRoot): true
              containers: &each-non-root
                - securityContext:
                    runAsNonRoot: true
              =(initContainers): *each-non-root
              =(ephemeralContainers): *each-non-root

    - name: no-root-user
      match: *pods
      validate:
        message: securityContext.runAsUser may not be 0.
        pattern:
          spec:
            =(securityContext): &not-user-0
              =(runAsUser): ">0"
            containers: &no-user-0
              - =(securityContext): *not-user-0
            =(initContainers): *no-user-0
            =(ephemeralContainers): *no-user-0

    - name: seccomp-required
      match: *pods
      preconditions: *not-windows
      validate:
        message: Set securityContext.seccompProfile.type to RuntimeDefault or Localhost on the Pod or on each container.
        anyPattern:
          - spec:
              securityContext: &seccomp
                seccompProfile:
                  type: RuntimeDefault | Localhost
          - spec:
              containers: &each-seccomp
                - securityContext: *seccomp
              =(initContainers): *each-seccomp
              =(ephemeralContainers): *each-seccomp

    - name: drop-all-capabilities
      match: *pods
      preconditions: *not-windows
      validate:
        message: Each container must drop ALL capabilities, and may add only NET_BIND_SERVICE.
        foreach:
          - list: request.object.spec.[containers, initContainers, ephemeralContainers][]
            deny:
              conditions:
                any:
                  # Not AnyNotIn, which would read a capability named "*" as a wildcard.
                  - key: "{{ contains(element.securityContext.capabilities.drop || `[]`, 'ALL') }}"
                    operator: Equals
                    value: false
                  - key: "{{ length(element.securityContext.capabilities.add[?@ != 'NET_BIND_SERVICE'] || `[]`) }}"
                    operator: GreaterThan
                    value: 0
