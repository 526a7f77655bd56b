apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceName: berth
profiles:
  - schedulerName: volcano
    plugins:
      multiPoint:
        enabled: [{name: Coscheduling}, {name: Queues}]
    pluginConfig:
      - name: Coscheduling
        args: {manageVolcanoGroups: true}
  - schedulerName: berth
    plugins:
      multiPoint:
        enabled: [{name: Coscheduling}, {name: PodSpread}, {name: Open-Local}, {name: Queues}]
