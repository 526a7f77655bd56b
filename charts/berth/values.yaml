image:
  # Build the Dockerfile, push the image, and name it here.
  repository: registry.example/berth
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  # The names of Secrets.
  pullSecrets: []

replicas: 2

# What pods put in spec.schedulerName.
schedulerName: berth

# berth also takes the pods of kube-scheduler, volcano or both. Stop that scheduler: see docs/switching.md.
standInFor: []

# berth gets only the rights of the plugins that are on. Pods that need one of the first five are bound
# without it if it is off. The last three need their CRDs from manifests/crds.
plugins:
  Coscheduling: true
  DefaultPreemption: true
  DynamicResources: true
  Open-Local: true
  PodSpread: true
  FloatingIP: false
  KubeCluster: false
  Queues: false

# By plugin, such as {Coscheduling: {holdAfterSeconds: 60}}.
pluginArgs: {}

# Node labels, such as {pool: berth}. berth then uses only the nodes that have them all.
nodePool: {}

# A KubeSchedulerConfiguration, or part of one, to lay over what the values above make. It may be text, as
# with --set-file. If it has profiles, those replace the chart's, and the rights follow them.
config: {}

shadow:
  # Runs one `berth shadow` in place of the scheduler, with rights only to list and watch.
  enabled: false

monitoring:
  # A ServiceMonitor and alert rules, for the Prometheus Operator, and a dashboard for Grafana's sidecar.
  enabled: false
  # For the ServiceMonitor and the rules, if Prometheus selects them by label.
  labels: {}

# For berth's own pods. No limits: memory grows with the cluster, and throttling would delay every pod.
resources:
  requests: {cpu: 100m, memory: 128Mi}
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
# A shadow gets none.
priorityClassName: system-cluster-critical
# More flags, such as --logging-format=json.
extraArgs: []
# More rules for its ClusterRole, as for a plugin of your own.
extraRules: []
