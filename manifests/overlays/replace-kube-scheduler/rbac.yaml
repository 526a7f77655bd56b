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
