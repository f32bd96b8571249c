apiVersion: v2
name: highwater
description: Highwater's GPU memory exporter on each node, with its alerts and dashboards
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
