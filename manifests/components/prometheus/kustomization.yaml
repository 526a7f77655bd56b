# Scraping and alerts through the Prometheus Operator, whose CRDs must be installed, and a dashboard for
# Grafana's sidecar.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - reader.yaml
  - service-monitor.yaml
  - rules.yaml
patches:
  - path: rbac.yaml
configMapGenerator:
  - name: berth-dashboard
    namespace: berth-system
    files: [berth.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
