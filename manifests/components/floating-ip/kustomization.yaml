# The rights that only FloatingIP needs. The plugin also needs its CRDs, and to be enabled.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: rbac.yaml
