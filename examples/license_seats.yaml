apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceName: berth
profiles:
  - schedulerName: berth
    plugins:
      multiPoint:
        enabled:
          - {name: LicenseSeats, weight: 5}
    pluginConfig:
      - name: LicenseSeats
        args:
          defaultSeats: 0
