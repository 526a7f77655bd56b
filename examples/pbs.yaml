# A PBS server and two nodes, for at most eight hours. The image must have PBS in /opt/pbs.
apiVersion: kubecluster.org/v1alpha1
kind: KubeCluster
metadata:
  name: batch
spec:
  clusterType: pbspro
  runPolicy:
    activeDeadlineSeconds: 28800
    ttlSecondsAfterFinished: 600
  clusterReplicaSpec:
    Server:
      template:
        spec:
          containers:
            - name: kubenode
              image: registry.example/openpbs
    Cpu:
      replicas: 2
      template:
        spec:
          containers:
            - name: kubenode
              image: registry.example/openpbs
              resources:
                requests: {cpu: 1, memory: 1Gi}
