# kustomize forbids an overlay inside what it builds on, so the install itself is in base/.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
