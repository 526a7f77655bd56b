# Prometheus scrapes with a token that can do nothing else, because it cannot verify berth's self-signed
# certificate.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-metrics-reader
  namespace: berth-system
---
apiVersion: v1
kind: Secret
metadata:
  name: berth-metrics-reader
  namespace: berth-system
  annotations:
    kubernetes.io/service-account.name: berth-metrics-reader
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-metrics-reader
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-metrics-reader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-metrics-reader
subjects:
  - kind: ServiceAccount
    name: berth-metrics-reader
    namespace: berth-system
