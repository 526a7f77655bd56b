apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceName: berth
profiles:
  - schedulerName: berth
    plugins:
      multiPoint:
        enabled:
          - name: Coscheduling
          - name: PodSpread
          - name: Open-Local
          - name: KubeCluster
          - name: FloatingIP
          - name: Queues
    pluginConfig:
      # No authentication, so only on the pod's own loopback, for `kubectl port-forward`.
      - name: FloatingIP
        args: {apiAddress: "127.0.0.1:9041"}
