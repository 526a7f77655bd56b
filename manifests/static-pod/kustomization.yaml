# The rights that berth needs beyond kube-scheduler's own. The other two files here go on the nodes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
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
