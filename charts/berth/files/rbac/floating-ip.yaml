apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-floating-ip
rules:
  - apiGroups: [galaxy.k8s.io]
    resources: [floatingips]
    verbs: [get, list, watch, create, patch, delete]
  # No IP is freed on the word of a watch, so its pod and workload are read first.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get]
  - apiGroups: ["*"]
    resources: ["*/scale"]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-floating-ip
  namespace: kube-system
rules:
  - apiGroups: [galaxy.k8s.io]
    resources: [pools]
    verbs: [get, list, watch, create, patch, delete]
  # Change this rule if the plugin's args name another ConfigMap.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [floatingip-config]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [galaxy-ipam]
    verbs: [get, list, watch]
