apiVersion: v1
kind: Pod
metadata:
  name: cart
  labels:
    team: shop
spec:
  containers:
    - name: app
      image: nginx:1.27
