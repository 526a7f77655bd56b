# The first 6 of 10 replicas spread evenly over regions, zones or nodes. The rest go where the scores say.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  annotations:
    waok8s.github.io/podspread-rate: "0.6"
spec:
  replicas: 10
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      schedulerName: berth
      containers:
        - name: shop
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 100m, memory: 64Mi}
