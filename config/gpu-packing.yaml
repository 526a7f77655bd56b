# Fills one GPU node before starting on the next, so that whole nodes stay free for large jobs.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceName: berth
profiles:
  - schedulerName: berth
    plugins:
      multiPoint:
        enabled:
          # Pods keep their place in line, and a large one that has waited long gets room held for it.
          - name: Coscheduling
      score:
        enabled:
          # Node preferences outweigh packing, and packing outweighs the rest.
          - {name: NodeAffinity, weight: 11}
          - {name: NodeResourcesFit, weight: 10}
        disabled:
          # Both would draw pods to empty nodes.
          - name: NodeResourcesBalancedAllocation
          - name: ImageLocality
    pluginConfig:
      - name: Coscheduling
        args:
          # Held room stands idle, so only the gangs that are first in line get any.
          nodesPerHold: 128
          # A pod whose activeDeadlineSeconds is under 12 hours gains the difference in line.
          headStartSeconds: 43200
      - name: NodeResourcesFit
        args:
          scoringStrategy:
            type: MostAllocated
            resources:
              - {name: nvidia.com/gpu, weight: 100}
              # The same for GPUs that pods get through ResourceClaims.
              - {name: deviceclass.resource.kubernetes.io/gpu.nvidia.com, weight: 100}
              - {name: deviceclass.resource.kubernetes.io/mig.nvidia.com, weight: 100}
              - {name: cpu, weight: 1}
              - {name: memory, weight: 1}
      # No default spreading of a Deployment's pods. A pod's own constraints still apply.
      - name: PodTopologySpread
        args:
          defaultingType: List
      # Pods that need no GPU keep off GPU nodes while others have room. The NVIDIA GPU Operator sets
      # this label; without it, name one that your GPU nodes carry.
      - name: NodeAffinity
        args:
          addedAffinity:
            preferredDuringSchedulingIgnoredDuringExecution:
              - weight: 100
                preference:
                  matchExpressions:
                    - {key: nvidia.com/gpu.present, operator: DoesNotExist}
