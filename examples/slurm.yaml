# A Slurm controller and two nodes, placed together or not at all. Build the image from examples/slurm-node.
#
#   kubectl exec demo-controller-0 -- srun --nodes=2 hostname
apiVersion: kubecluster.org/v1alpha1
kind: KubeCluster
metadata:
  name: demo
spec:
  clusterType: slurm
  clusterReplicaSpec:
    Controller:
      template:
        spec:
          containers:
            - name: kubenode
              image: registry.example/slurm-node
              resources:
                requests: {cpu: 1, memory: 1Gi}
    Cpu:
      replicas: 2
      template:
        spec:
          containers:
            - name: kubenode
              image: registry.example/slurm-node
              resources:
                requests: {cpu: 2, memory: 2Gi}
