# Four workers that start together, on nodes with one value of the label example.com/rack. It needs no CRD.
apiVersion: batch/v1
kind: Job
metadata:
  name: ring
spec:
  completionMode: Indexed
  parallelism: 4
  completions: 4
  template:
    metadata:
      annotations:
        scheduling.volcano.sh/group-min-member: "4"
        kueue.x-k8s.io/podset-required-topology: example.com/rack
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: worker
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: "1", memory: 64Mi}
