apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: mpi
spec:
  minMember: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mpi
  annotations:
    kubernetes.io/description: a gang of 3
spec:
  replicas: 3
  selector:
    matchLabels: {app: mpi}
  template:
    metadata:
      labels: {app: mpi, scheduling.x-k8s.io/pod-group: mpi}
    spec:
      schedulerName: berth
      containers:
        - name: mpi
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 250m, memory: 256Mi}
