# The rights that only Queues needs. The plugin also needs to be enabled.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: rbac.yaml
