# The rights that berth needs beyond kube-scheduler's own. berth.yaml and kube-scheduler.yaml go on the nodes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
components:
  - ../components/coscheduling
  - ../components/dynamic-resources
  - ../components/open-local
# Names of their own, so that removing an earlier Deployment of berth leaves them.
nameSuffix: -static-pod
patches:
  - target: {kind: ClusterRoleBinding}
    patch: |
      - op: replace
        path: /subjects
        value: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: "system:kube-scheduler"}]
