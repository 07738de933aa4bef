apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: pinned-images
spec:
  validationFailureAction: Enforce
  rules:
    - name: tag-or-digest
      match:
        any:
          - resources:
              kinds: [Pod]
              # Without these, every DELETE would wait for the webhook too.
              operations: [CREATE, UPDATE]
      validate:
        message: Each image needs a digest, or a tag other than latest, so that every node runs the same code.
        foreach:
          - list: request.object.spec.[containers, initContainers][]
            deny:
              conditions:
                all:
                  # A colon before the last slash belongs to a registry's port.
                  - key: "{{ regex_match('@|:[^/]+$', element.image) && !ends_with(element.image, ':latest') }}"
                    operator: Equals
                    value: false
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: container-resources
spec:
  validationFailureAction: Audit
  emitWarning: true
  rules:
    - name: requests-and-memory-limit
      match:
        any:
          - resources:
              kinds: [Pod]
      validate:
        message: Each container should request CPU and memory, and limit its memory.
        pattern:
          spec:
            containers:
              - resources:
                  requests:
                    cpu: "?*"
                    memory: "?*"
                  limits:
                    memory: "?*"
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: service-exposure
spec:
  validationFailureAction: Enforce
  rules:
    - name: no-external-ips
      match:
        any:
          - resources:
              kinds: [Service]
      validate:
        message: A Service may not set externalIPs, which lets it intercept the cluster's traffic to those addresses.
        pattern:
          spec:
            X(externalIPs): "null"
