# berth schedules the pods that name no scheduler, on kube-scheduler's Lease. It is for control planes that
# have no static pods; elsewhere use ../../static-pod. Stop every kube-scheduler: see docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - path: rbac.yaml
configMapGenerator:
  - name: berth
    namespace: berth-system
    behavior: replace
    files: [config.yaml]
