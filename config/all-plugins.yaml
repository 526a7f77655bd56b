# Every plugin of berth's own. Those that config/berth.yaml leaves out need the CRDs in manifests/crds
# and the rights in their folders of manifests/components.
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
