# No kubelet runs, so each node states its own capacity, and bound pods never start.
apiVersion: v1
kind: Node
metadata:
  name: worker-a1
  labels:
    example.com/rack: rack-1
    kubernetes.io/hostname: worker-a1
    topology.kubernetes.io/zone: zone-a
status:
  capacity: {cpu: "8", memory: 32Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: worker-a2
  labels:
    example.com/rack: rack-1
    kubernetes.io/hostname: worker-a2
    topology.kubernetes.io/zone: zone-a
status:
  capacity: {cpu: "8", memory: 32Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: worker-b1
  labels:
    example.com/rack: rack-2
    kubernetes.io/hostname: worker-b1
    topology.kubernetes.io/zone: zone-b
status:
  capacity: {cpu: "8", memory: 32Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: worker-c1
  labels:
    example.com/rack: rack-3
    kubernetes.io/hostname: worker-c1
    topology.kubernetes.io/zone: zone-c
status:
  capacity: {cpu: "4", memory: 16Gi, pods: "110", example.com/fpga: "2"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-b1
  labels:
    example.com/rack: rack-2
    kubernetes.io/hostname: gpu-b1
    topology.kubernetes.io/zone: zone-b
spec:
  taints:
    - {key: nvidia.com/gpu, effect: NoSchedule}
status:
  capacity: {cpu: "32", memory: 256Gi, pods: "110", nvidia.com/gpu: "4"}
---
# Its GPUs are devices: see inference.yaml.
apiVersion: v1
kind: Node
metadata:
  name: gpu-c1
  labels:
    example.com/rack: rack-3
    kubernetes.io/hostname: gpu-c1
    topology.kubernetes.io/zone: zone-c
spec:
  taints:
    - {key: nvidia.com/gpu, effect: NoSchedule}
status:
  capacity: {cpu: "32", memory: 256Gi, pods: "110"}
