apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceName: kube-scheduler
profiles:
  - schedulerName: default-scheduler
    plugins: &plugins
      multiPoint:
        enabled:
          - name: Coscheduling
          - name: PodSpread
          - name: Open-Local
  - schedulerName: berth
    plugins: *plugins
