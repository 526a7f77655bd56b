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
