apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: berth
  namespace: berth-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
  endpoints:
    - port: https
      scheme: https
      interval: 30s
      authorization:
        credentials: {name: berth-metrics-reader, key: token}
      tlsConfig:
        insecureSkipVerify: true
