# An image's name has no scheme.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: image-reference-with-scheme
spec:
  rules:
  - name: rule
    match:
      any:
      - resources:
          kinds: [Pod]
    verifyImages:
    - imageReferences: ["https://registry.example.com/*"]
      failureAction: Enforce
      attestors:
      - entries:
        - keys:
            publicKeys: |-
              -----BEGIN PUBLIC KEY-----
              MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEvckoijfmeXzuEzEOi8was1GaYIOL
              70YUPJOAwMQCt8djGf22dyoYyZJUYK2yAQRTALyrZBApFqLI2n7v4K9QaA==
              -----END PUBLIC KEY-----
