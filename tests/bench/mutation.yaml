# The mutations of the benchmark. mutation.rego does the same for OPA.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: pod-defaults
spec:
  background: false
  rules:
    - name: team-label
      match: &pods
        any:
          - resources:
              kinds: [Pod]
      mutate:
        patchStrategicMerge:
          metadata:
            labels:
              +(team): "{{ request.namespace }}"
    - name: default-limits
      match: *pods
      mutate:
        patchStrategicMerge:
          spec:
            containers:
              - (name): "*"
                resources:
                  limits:
                    +(cpu): "1"
                    +(memory): 256Mi
    - name: mirror-images
      match: *pods
      mutate:
        foreach:
          - list: request.object.spec.containers
            patchStrategicMerge:
              spec:
                containers:
                  - name: "{{ element.name }}"
                    image: "mirror.example.com/{{ element.image }}"
    - name: log-sidecar
      match: *pods
      mutate:
        patchStrategicMerge:
          spec:
            containers:
              - name: log-shipper
                image: mirror.example.com/log-shipper:2.1
                volumeMounts:
                  - {name: scratch, mountPath: /logs}
    - name: tolerate-spot
      match: *pods
      mutate:
        patchesJson6902: |-
          - op: add
            path: /spec/tolerations/-
            value: {key: spot, operator: Exists}
