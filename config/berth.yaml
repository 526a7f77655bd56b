# berth's default configuration. `berth run` uses a built-in copy when it is given no --config.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceName: berth
profiles:
  # For pods with `schedulerName: berth`: kube-scheduler's default plugins, and three more that act only
  # on pods that ask for them.
  - schedulerName: berth
    plugins:
      multiPoint:
        enabled:
          - name: Coscheduling
          - name: PodSpread
          - name: Open-Local
