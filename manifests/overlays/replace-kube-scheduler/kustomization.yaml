# berth schedules the pods that name no scheduler, and shares kube-scheduler's Lease, so that only one of
# the two is ever at work. docs/install.md says how to hand over.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - rbac.yaml
configMapGenerator:
  - name: berth
    namespace: berth-system
    behavior: replace
    files: [config.yaml]
