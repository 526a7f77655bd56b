apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: sweep
spec:
  minMember: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sweep
  annotations:
    kubernetes.io/description: a gang of 3, each with one of the 2 FPGAs
spec:
  replicas: 3
  selector:
    matchLabels: {app: sweep}
  template:
    metadata:
      labels: {app: sweep, scheduling.x-k8s.io/pod-group: sweep}
    spec:
      schedulerName: berth
      containers:
        - name: sweep
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {cpu: 100m, memory: 128Mi, example.com/fpga: "1"}
