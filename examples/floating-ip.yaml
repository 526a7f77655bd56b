# Nine addresses for the nodes in 10.49.28.0/24, and two workloads that keep theirs. See docs/floating-ip.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: floatingip-config
  namespace: kube-system
data:
  floatingips: |
    [{"nodeSubnets": ["10.49.28.0/24"], "subnet": "10.0.80.0/24", "gateway": "10.0.80.1",
      "ips": ["10.0.80.2~10.0.80.10"]}]
---
# Each pod keeps its own address until the set is scaled down past it.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ledger
spec:
  replicas: 3
  selector:
    matchLabels: {app: ledger}
  template:
    metadata:
      labels: {app: ledger}
      annotations:
        k8s.v1.cni.galaxy.io/release-policy: immutable
    spec:
      schedulerName: berth
      containers:
        - name: ledger
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {tke.cloud.tencent.com/eni-ip: 1}
---
# The pods share two addresses, which pass from old pods to new ones in a rollout.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 2
  strategy:
    # An old pod has to stop before a new one can have its address.
    rollingUpdate: {maxUnavailable: 1}
  selector:
    matchLabels: {app: gateway}
  template:
    metadata:
      labels: {app: gateway}
      annotations:
        k8s.v1.cni.galaxy.io/release-policy: immutable
    spec:
      schedulerName: berth
      containers:
        - name: gateway
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {tke.cloud.tencent.com/eni-ip: 1}
