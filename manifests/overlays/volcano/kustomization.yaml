# berth also takes the pods that name volcano, admits Volcano's groups and enforces its queues.
# Stop Volcano's scheduler first. Keep its CRDs, its controllers and its webhooks.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  - ../../components/queues
configMapGenerator:
  - name: berth
    namespace: berth-system
    behavior: replace
    files: [config.yaml]
