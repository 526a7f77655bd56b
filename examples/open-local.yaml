# Three replicas, each with 60Gi in whichever volume group suits and a scratch volume in the one named ssd.
# It needs open-local's agent and driver. See docs/open-local.md.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local-lvm
provisioner: local.csi.aliyun.com
volumeBindingMode: WaitForFirstConsumer
parameters:
  volumeType: LVM
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
spec:
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      schedulerName: berth
      containers:
        - name: db
          image: registry.k8s.io/pause:3.10
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: scratch, mountPath: /scratch}
      volumes:
        - name: scratch
          csi:
            driver: local.csi.aliyun.com
            volumeAttributes: {vgName: ssd, size: 10Gi}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: local-lvm
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 60Gi}
