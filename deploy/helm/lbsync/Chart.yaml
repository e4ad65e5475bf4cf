apiVersion: v2
name: lbsync
description: Holds drains and rollouts until traffic has moved, and keeps load balancers in step with the nodes
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.27.0-0"
