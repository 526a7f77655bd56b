apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-metrics-reader
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
