apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-open-local
rules:
  - apiGroups: [csi.aliyun.com]
    resources: [nodelocalstorages]
    verbs: [list, watch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotclasses, volumesnapshots]
    verbs: [list, watch]
  # For the annotation that tells the driver which pool each claim was given.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-open-local
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-open-local
subjects:
  - kind: ServiceAccount
    name: berth
    namespace: berth-system
