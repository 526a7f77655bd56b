# berth's default configuration. `berth run` uses a built-in copy when it is given no --config.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceName: berth
profiles:
  # For pods with `schedulerName: berth`. These three are on in any profile. Once named, they also give
  # a retried pod its old place in line, and keep pods that need no local disk off the nodes that have one.
  - schedulerName: berth
    plugins:
      multiPoint:
        enabled:
          - name: Coscheduling
          - name: PodSpread
          - name: Open-Local
