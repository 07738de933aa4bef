# The mutations of mutation.yaml, written directly as patch operations: the OPA baseline.
package system

pod := input.request.object

label := [{"op": "add", "path": "/metadata/labels/team", "value": input.request.namespace} | not pod.metadata.labels.team]

limits := [{"op": "add", "path": sprintf("/spec/containers/%d/resources/limits/%s", [i, name]), "value": amount} |
	some i, container in pod.spec.containers
	some name, amount in {"cpu": "1", "memory": "256Mi"}
	not container.resources.limits[name]
]

images := [{"op": "replace", "path": sprintf("/spec/containers/%d/image", [i]), "value": image} |
	some i, container in pod.spec.containers
	image := concat("/", ["mirror.example.com", container.image])
]

shipper := {
	"name": "log-shipper",
	"image": "mirror.example.com/log-shipper:2.1",
	"volumeMounts": [{"name": "scratch", "mountPath": "/logs"}],
}

has_shipper if pod.spec.containers[_].name == "log-shipper"

sidecar := [{"op": "add", "path": "/spec/containers/0", "value": shipper} | not has_shipper]

toleration := [{"op": "add", "path": "/spec/tolerations/-", "value": {"key": "spot", "operator": "Exists"}}]

patch := array.concat(array.concat(array.concat(label, limits), array.concat(images, sidecar)), toleration)

main := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": {
		"uid": input.request.uid,
		"allowed": true,
		"patchType": "JSONPatch",
		"patch": base64.encode(json.marshal(patch)),
	},
}
