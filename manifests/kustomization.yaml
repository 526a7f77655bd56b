apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - deployment.yaml
labels:
  - pairs:
      app.kubernetes.io/name: berth
# Build the Dockerfile, push the image, and name it here.
images:
  - name: berth
    newName: registry.example/berth
    newTag: 0.1.0
