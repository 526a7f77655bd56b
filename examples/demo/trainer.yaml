apiVersion: apps/v1
kind: Deployment
metadata:
  name: trainer
  annotations:
    kubernetes.io/description: 2 GPUs, and tolerates their taint
spec:
  replicas: 2
  selector:
    matchLabels: {app: trainer}
  template:
    metadata:
      labels: {app: trainer}
    spec:
      schedulerName: berth
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: trainer
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "2"}
