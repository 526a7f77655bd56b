apiVersion: v2
name: berth
description: A Kubernetes scheduler with gangs, queues and devices
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
keywords: [scheduler, gpu, gang-scheduling]
