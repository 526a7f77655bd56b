# The class and the slice are shaped as NVIDIA's DRA driver publishes them.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.nvidia.com
spec:
  selectors:
    - cel:
        expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: gpu-c1-gpu.nvidia.com
spec:
  driver: gpu.nvidia.com
  nodeName: gpu-c1
  pool: {name: gpu-c1, generation: 1, resourceSliceCount: 1}
  devices:
    - name: gpu-0
      attributes:
        type: {string: gpu}
        productName: {string: NVIDIA H100 80GB HBM3}
        architecture: {string: Hopper}
        cudaComputeCapability: {version: 9.0.0}
      capacity:
        memory: {value: 81559Mi}
    - name: gpu-1
      attributes:
        type: {string: gpu}
        productName: {string: NVIDIA H100 80GB HBM3}
        architecture: {string: Hopper}
        cudaComputeCapability: {version: 9.0.0}
      capacity:
        memory: {value: 81559Mi}
    - name: gpu-2
      attributes:
        type: {string: gpu}
        productName: {string: NVIDIA L4}
        architecture: {string: Ada Lovelace}
        cudaComputeCapability: {version: 8.9.0}
      capacity:
        memory: {value: 23034Mi}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: large-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
            selectors:
              - cel:
                  expression: device.capacity['gpu.nvidia.com'].memory.isGreaterThan(quantity('40Gi'))
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
  annotations:
    kubernetes.io/description: a claim for a GPU of over 40Gi
spec:
  replicas: 3
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference}
    spec:
      schedulerName: berth
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: large-gpu}
      containers:
        - name: server
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: "1", memory: 8Gi}
            claims: [{name: gpu}]
