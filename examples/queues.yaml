# Needs the plugin Queues, and manifests/crds/queues.yaml or Volcano's CRD.
# Production gets 16 GPUs whenever it wants them. Research shares the rest, and may borrow up to 48.
# A pod joins with the annotation scheduling.volcano.sh/queue-name.
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: production}
spec:
  deserved: {nvidia.com/gpu: 16}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: research}
spec:
  capability: {nvidia.com/gpu: 48}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: language}
spec: {parent: research, weight: 3}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: vision}
spec: {parent: research}
