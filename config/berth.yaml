# berth's default configuration. `berth run` uses a built-in copy when it is given no --config.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceName: berth
profiles:
  # kube-scheduler's default plugins, for pods with `schedulerName: berth`.
  - schedulerName: berth
