# Values that take each branch of the chart's templates that the defaults leave out.
image: {tag: 20250131}
imagePullSecrets: [{name: pull}]
statusDirectory: {hostPath: /run/highwater, subPath: ""}
runtimeClassName: nvidia
podAnnotations: {nvidia.cdi.k8s.io/container.exporter: management.nvidia.com/gpu=all}
gpuOperatorClient: true
hostPID: true
priorityClassName: system-node-critical
extraArgs: [--log.format=json]
extraEnv: [{name: NVIDIA_MIG_MONITOR_DEVICES, value: all}]
webConfigSecret: highwater-web
nodeSelector: {nvidia.com/gpu.present: "true"}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: kubernetes.io/os, operator: In, values: [linux]}]
serviceMonitor:
  labels: {release: monitoring}
  endpoint:
    scheme: https
    relabelings: [{targetLabel: cluster, replacement: east}]
    basicAuth:
      username: {name: scraper, key: username}
      password: {name: scraper, key: password}
rules:
  labels: {release: monitoring}
dashboards:
  annotations: {grafana_folder: Highwater}
