# The CRD of the example plugin in license_pools.rs, and berth's right to watch it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: licensepools.example.com
spec:
  group: example.com
  scope: Cluster
  names: {kind: LicensePool, plural: licensepools}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [seats]
              properties:
                seats: {type: integer, minimum: 0}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-license-pools
rules:
  - apiGroups: [example.com]
    resources: [licensepools]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-license-pools
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-license-pools}
subjects:
  - {kind: ServiceAccount, name: berth, namespace: berth-system}
