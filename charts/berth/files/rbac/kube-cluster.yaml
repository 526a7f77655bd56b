apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-kube-cluster
rules:
  # patch is for the count of replacements, and delete for ttlSecondsAfterFinished.
  - apiGroups: [kubecluster.org]
    resources: [kubeclusters]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [kubecluster.org]
    resources: [kubeclusters/status]
    verbs: [patch]
  # The admission plugin OwnerReferencesPermissionEnforcement asks this of whoever sets blockOwnerDeletion.
  - apiGroups: [kubecluster.org]
    resources: [kubeclusters/finalizers]
    verbs: [update]
  # A cluster's objects. berth lists only those with its label, which RBAC cannot express.
  - apiGroups: [""]
    resources: [configmaps, pods, secrets, services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [get, list, watch, create, patch, delete]
  # For minResources.
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
