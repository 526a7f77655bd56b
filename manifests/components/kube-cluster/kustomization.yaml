# The rights that only KubeCluster needs. The plugin also needs its CRD, and to be enabled.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: rbac.yaml
