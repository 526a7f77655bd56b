apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: low}
value: -7
preemptionPolicy: Never
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: sandbox}
handler: sandbox
overhead: {podFixed: {cpu: 250m}}
---
apiVersion: v1
kind: Pod
metadata: {name: bare}
spec: {containers: [{name: main, image: app}]}
---
apiVersion: v1
kind: Pod
metadata: {name: gated}
spec:
  containers: [{name: main, image: app, volumeMounts: [{name: scratch, mountPath: /scratch}]}]
  volumes: [{name: scratch, emptyDir: {}}]
  hostNetwork: true
  hostUsers: true
  schedulingGates: [{name: gate}]
  resourceClaims: [{name: claim, resourceClaimName: claim}, {name: gpu, resourceClaimTemplateName: template}]
status:
  resourceClaimStatuses: [{name: gpu, resourceClaimName: made}]
---
apiVersion: v1
kind: Pod
metadata:
  name: pending
  labels: {app: a, hash: "1"}
  annotations: {kubectl.kubernetes.io/last-applied-configuration: "{}", note: text}
  ownerReferences:
    - {apiVersion: v1, kind: ConfigMap, name: first, uid: "1"}
    - {apiVersion: apps/v1, kind: ReplicaSet, name: replicas, uid: "2", controller: true}
spec:
  schedulerName: berth
  priorityClassName: low
  runtimeClassName: sandbox
  resources: {requests: {memory: 2Gi}}
  nodeSelector: {disk: ssd}
  tolerations: [{key: a, value: b, effect: NoSchedule}, {operator: Exists}]
  initContainers:
    - {name: sidecar, image: "proxy:1", restartPolicy: Always, resources: {requests: {cpu: 100m}}}
  containers:
    - name: main
      image: app
      resources: {requests: {cpu: "1", memory: 1Gi}, limits: {cpu: "2", example.com/gpu: "1"}}
      ports: [{containerPort: 1, hostPort: 53, protocol: UDP, hostIP: 10.0.0.1}, {containerPort: 2}]
  topologySpreadConstraints:
    - maxSkew: 2
      topologyKey: zone
      whenUnsatisfiable: DoNotSchedule
      labelSelector: {matchLabels: {app: a}}
      minDomains: 3
      nodeAffinityPolicy: Ignore
      nodeTaintsPolicy: Honor
      matchLabelKeys: [hash]
    - {maxSkew: 1, topologyKey: rack, whenUnsatisfiable: ScheduleAnyway}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: size, operator: Gt, values: ["3"]}]
            matchFields: [{key: metadata.name, operator: NotIn, values: [node]}]
          - {}
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 5, preference: {matchExpressions: [{key: zone, operator: Exists}]}}
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: zone, labelSelector: {}, namespaceSelector: {}}
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: rack}]
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 9
          podAffinityTerm:
            topologyKey: zone
            labelSelector: {matchLabels: {app: b}}
            namespaces: [team]
            namespaceSelector: {matchLabels: {tier: gold}}
  volumes:
    - {name: scratch, emptyDir: {}}
    - {name: claim, persistentVolumeClaim: {claimName: data}}
    - {name: inline, csi: {driver: example.com, volumeAttributes: {size: 1Gi}}}
    - {name: gce, gcePersistentDisk: {pdName: disk, readOnly: true}}
    - {name: aws, awsElasticBlockStore: {volumeID: disk, readOnly: true}}
    - {name: azure, azureDisk: {diskName: name, diskURI: "https://disk", readOnly: true}}
    - {name: cinder, cinder: {volumeID: disk, readOnly: true}}
    - {name: portworx, portworxVolume: {volumeID: disk, readOnly: true}}
    - {name: iscsi, iscsi: {targetPortal: portal, iqn: "iqn.2001-04.com.example:disk", lun: 0, readOnly: true}}
    - {name: rbd, rbd: {monitors: [one, two], image: disk, pool: fast, readOnly: true}}
    - name: ephemeral
      ephemeral:
        volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
status:
  nominatedNodeName: node
  conditions: [{type: PodScheduled, status: "False", reason: Unschedulable, message: why, observedGeneration: 1}]
---
apiVersion: v1
kind: Pod
metadata: {name: leaving, finalizers: [example.com/keep]}
spec:
  nodeName: node
  activeDeadlineSeconds: 600
  terminationGracePeriodSeconds: 7
  initContainers: [{name: sidecar, image: app, restartPolicy: Always}]
  containers: [{name: main, image: app, resources: {requests: {cpu: "1"}, limits: {example.com/gpu: "1"}}}]
status:
  phase: Running
  extendedResourceClaimStatus:
    resourceClaimName: made
    requestMappings: [{containerName: main, resourceName: example.com/gpu, requestName: container-1-request-0}]
  startTime: "2026-01-02T03:04:05Z"
  conditions:
    - {type: DisruptionTarget, status: "True", reason: PreemptionByScheduler}
    - {type: PodScheduled, status: "True", lastTransitionTime: "2026-01-02T03:04:00Z"}
  initContainerStatuses: [{name: sidecar, resources: {requests: {memory: 1Gi}}}]
  containerStatuses: [{name: main, resources: {requests: {cpu: "2"}}, allocatedResources: {cpu: "3"}}]
---
apiVersion: v1
kind: Node
metadata: {name: node, labels: {zone: a}}
spec:
  unschedulable: true
  taints: [{key: gpu, value: only, effect: NoExecute}, {key: slow, effect: PreferNoSchedule}]
status:
  allocatable: {cpu: 3500m, memory: 8Gi, pods: "110", example.com/gpu: "8"}
  addresses: [{type: Hostname, address: node}, {type: InternalIP, address: 192.0.2.7}]
  images: [{names: ["app:1", "app:latest"], sizeBytes: 5000000000}, {names: [small]}]
