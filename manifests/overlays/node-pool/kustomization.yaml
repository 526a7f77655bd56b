# berth places pods only on a pool of its own, so it never competes with another scheduler for room.
# Mark each node of the pool, and give berth's pods a toleration for the taint:
#
#   kubectl label node NODE pool=berth
#   kubectl taint node NODE pool=berth:NoSchedule
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
configMapGenerator:
  - name: berth
    namespace: berth-system
    behavior: replace
    files: [config.yaml]
