# Every plugin. Create the CRDs first, and stop galaxy-ipam and the kubecluster operator if they run.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  - ../../components/floating-ip
  - ../../components/kube-cluster
  - ../../components/queues
configMapGenerator:
  - name: berth
    namespace: berth-system
    behavior: replace
    files: [config.yaml]
