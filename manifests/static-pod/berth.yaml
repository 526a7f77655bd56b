# Copy this file to /etc/kubernetes/berth.yaml on each control plane node.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: default-scheduler
  - schedulerName: berth
