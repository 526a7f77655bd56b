apiVersion: apps/v1
kind: Deployment
metadata:
  name: ring
  annotations:
    kubernetes.io/description: a gang of 2, on two nodes of one rack
spec:
  replicas: 2
  selector:
    matchLabels: {app: ring}
  template:
    metadata:
      labels: {app: ring}
      annotations:
        scheduling.volcano.sh/group-min-member: "2"
        kueue.x-k8s.io/podset-required-topology: example.com/rack
    spec:
      schedulerName: berth
      containers:
        - name: ring
          image: registry.k8s.io/pause:3.10
          ports:
            - {containerPort: 29500, hostPort: 29500}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
