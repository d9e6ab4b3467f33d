apiVersion: v2
name: ridgeline
description: A workload manager for a shared CPU and GPU cluster
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
