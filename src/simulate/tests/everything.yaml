# One of everything that berth parses. The mutation test and the fuzzer start from it.
{apiVersion: v1, kind: Node, metadata: {name: a, labels: {topology.kubernetes.io/zone: z, cores: "8"}},
 spec: {taints: [{key: t, value: v, effect: PreferNoSchedule}]},
 status: {addresses: [{type: InternalIP, address: 10.1.0.1}], images: [{names: ["app:1"], sizeBytes: 900000000}],
          capacity: {cpu: 64, memory: 1.5Ti, pods: 1e2, tke.cloud.tencent.com/eni-ip: 9}}}
---
{apiVersion: csi.aliyun.com/v1alpha1, kind: NodeLocalStorage, metadata: {name: a}, status: {
  nodeStorageInfo: {volumeGroups: [{name: ssd, allocatable: 99000000000}], deviceInfo: [{name: /dev/b, mediaType: hdd, total: 9000000000}]},
  filteredStorageInfo: {volumeGroups: [ssd], devices: [/dev/b]}}}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: lvm}, provisioner: local.csi.aliyun.com, parameters: {volumeType: LVM}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: floatingip-config, namespace: kube-system}, data: {floatingips:
  '[{"nodeSubnets": ["10.1.0.0/24"], "subnet": "10.0.0.0/24", "gateway": "10.0.0.254", "vlan": 2, "ips": ["10.0.0.1~10.0.0.9", "10.0.0.20"]}]'}}
---
{apiVersion: galaxy.k8s.io/v1alpha1, kind: FloatingIP, metadata: {name: 10.0.0.2},
 spec: {key: sts_default_db_db-0, policy: 2, attribute: '{"NodeName":"a"}', updateTime: "2020-01-01T00:00:00Z"}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: gold}, value: 9}
---
{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: mpi}, spec: {minMember: 2, minResources: {cpu: 1}, scheduleTimeoutSeconds: 9}}
---
{apiVersion: v1, kind: LimitRange, metadata: {name: r}, spec: {limits: [{type: Container, default: {memory: 100M}}]}}
---
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Pod, metadata: {name: old, creationTimestamp: "2020-01-01T00:00:00Z"}, spec: {nodeName: a, containers: [{name: c}]}}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web, annotations: {waok8s.github.io/podspread-rate: "0.6"}}
    spec:
      replicas: 2
      selector: &web {matchLabels: {app: web}}
      template:
        metadata: {labels: {app: web}}
        spec:
          priorityClassName: gold
          containers: [&main {name: c, image: "app:1", resources: {limits: {cpu: 250m}}}]
          topologySpreadConstraints: [{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule, labelSelector: *web}]
          affinity:
            nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: cores, operator: Gt, values: ["4"]}]}]}}
            podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 9, podAffinityTerm: {labelSelector: *web, matchLabelKeys: [app], topologyKey: cores}}]}
          volumes: [{name: v, csi: {driver: local.csi.aliyun.com, volumeAttributes: {vgName: ssd, size: 1Gi}}}]
  - {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent}, spec: {template: {spec: {hostNetwork: true, containers: [{<<: *main, ports: [{containerPort: 80}]}]}}}}
  - {apiVersion: batch/v1, kind: Job, metadata: {name: mpi}, spec: {parallelism: 2, completions: 3, template: {metadata: {labels: {scheduling.x-k8s.io/pod-group: mpi}}, spec: {containers: [*main]}}}}
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: db}
    spec:
      replicas: 2
      volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: lvm, resources: {requests: {storage: 2Gi}}}}]
      template:
        metadata: {annotations: {k8s.v1.cni.galaxy.io/release-policy: never, k8s.v1.cni.galaxy.io/args: '{"request_ip_range": [["10.0.0.2~10.0.0.5"]]}'}}
        spec: {containers: [{name: c, resources: {limits: {tke.cloud.tencent.com/eni-ip: 1}}}]}
---
apiVersion: kubecluster.org/v1alpha1
kind: KubeCluster
metadata:
  name: demo
spec:
  clusterType: slurm
  clusterReplicaSpec:
    Controller:
      template:
        spec:
          containers:
            - name: kubenode
              image: registry.example/slurm-node
              resources:
                requests: {cpu: 1, memory: 1Gi}
    Cpu:
      replicas: 2
      template:
        spec:
          containers:
            - name: kubenode
              image: registry.example/slurm-node
              resources:
                requests: {cpu: 2, memory: 2Gi}
