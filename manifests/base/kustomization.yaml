apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - optional-rbac.yaml
  - resource-quota.yaml
  - flow-schemas.yaml
  - deployment.yaml
  - disruption-budget.yaml
  - service.yaml
# The rights that one plugin needs. Take a line out if config.yaml disables that plugin.
components:
  - ../components/coscheduling
  - ../components/dynamic-resources
  - ../components/open-local
  - ../components/preemption
# The name ends in a hash of the content, so a change rolls the Deployment.
configMapGenerator:
  - name: berth
    namespace: berth-system
    files: [config.yaml]
labels:
  - pairs:
      app.kubernetes.io/name: berth
# Build the Dockerfile, push the image, and name it here.
images:
  - name: berth
    newName: registry.example/berth
    newTag: 0.1.0
