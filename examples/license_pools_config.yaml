apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection: {leaderElect: false}
profiles:
  - schedulerName: berth
    plugins: {multiPoint: {enabled: [{name: LicensePools}]}}
