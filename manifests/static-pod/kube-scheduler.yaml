# berth in kube-scheduler's place on a kubeadm control plane node. Name your image here, and copy this file
# over /etc/kubernetes/manifests/kube-scheduler.yaml. docs/install.md has the other steps.
apiVersion: v1
kind: Pod
metadata:
  # kubeadm and the usual monitoring look for this name and these labels.
  name: kube-scheduler
  namespace: kube-system
  labels:
    component: kube-scheduler
    tier: control-plane
spec:
  hostNetwork: true
  priority: 2000001000
  priorityClassName: system-node-critical
  securityContext:
    # kubeadm's kubeconfig is root's, with mode 0600. Its owner needs no capability to read it.
    runAsUser: 0
    runAsGroup: 0
    seccompProfile:
      type: RuntimeDefault
  containers:
    - name: kube-scheduler
      image: registry.example/berth:0.1.0
      # No --listen: on the host's network, every local user could reach a plain port.
      args:
        - run
        - --config=/etc/kubernetes/berth.yaml
        - --kubeconfig=/etc/kubernetes/scheduler.conf
        - --bind-address=127.0.0.1
      livenessProbe:
        httpGet: {host: 127.0.0.1, path: /livez, port: 10259, scheme: HTTPS}
        timeoutSeconds: 10
      readinessProbe:
        httpGet: {host: 127.0.0.1, path: /readyz, port: 10259, scheme: HTTPS}
        periodSeconds: 5
        timeoutSeconds: 5
      terminationMessagePolicy: FallbackToLogsOnError
      resources:
        requests: {cpu: 100m, memory: 128Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      volumeMounts:
        - {name: config, mountPath: /etc/kubernetes/berth.yaml, readOnly: true}
        - {name: kubeconfig, mountPath: /etc/kubernetes/scheduler.conf, readOnly: true}
  volumes:
    - name: config
      hostPath: {path: /etc/kubernetes/berth.yaml, type: File}
    - name: kubeconfig
      hostPath: {path: /etc/kubernetes/scheduler.conf, type: File}
