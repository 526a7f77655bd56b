apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-shared-lease
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kube-scheduler]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-shared-lease
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: berth-shared-lease
subjects:
  - kind: ServiceAccount
    name: berth
    namespace: berth-system
