# Cannot fit: only the GPU node has this much memory, and the pod does not tolerate its taint.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: analytics
  annotations:
    kubernetes.io/description: 128Gi of memory
spec:
  replicas: 1
  selector:
    matchLabels: {app: analytics}
  template:
    metadata:
      labels: {app: analytics}
    spec:
      schedulerName: berth
      containers:
        - name: analytics
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: "2", memory: 128Gi}
