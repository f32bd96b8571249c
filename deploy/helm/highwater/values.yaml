image:
  # Required: where you pushed the image built from deploy/Dockerfile.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The status directory is hostPath/subPath on each node. The kubelet creates a missing subPath with
# its parent's mode, so under /dev/shm every user can write to it and no pod needs root.
statusDirectory:
  hostPath: /dev/shm
  subPath: highwater

# The NVIDIA runtime's class, usually "nvidia", unless it is the nodes' default runtime. It gives
# the exporter NVML without taking a GPU from the trainers.
runtimeClassName: ""

# Annotations for the exporter's pods. The GPU Operator's NRI plugin has no runtime class, and gives
# NVML to a pod with this one:
#   nvidia.cdi.k8s.io/container.exporter: management.nvidia.com/gpu=all
podAnnotations: {}

# Lets the NVIDIA GPU Operator stop the exporter during a driver upgrade or a MIG change, which the
# exporter would otherwise block. It adds nvidia.com/gpu.deploy.client=true to the exporter's node
# selector. The Operator sets that label from 26.7; on a node without it, no exporter starts.
gpuOperatorClient: false

# Lets the exporter see the node's processes, so that it can tell a trainer's CUDA context
# ("outside") from other programs' memory ("unattributed").
hostPID: false

# More flags for the exporter, such as --log.format=json.
extraArgs: []
# More environment variables for the exporter.
extraEnv: []

# A Secret with the key web.yml, for --web.config.file, and the files that it names.
# It is mounted at /etc/highwater.
webConfigSecret: ""

resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 256Mi}
nodeSelector: {}
affinity: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
priorityClassName: ""

# This and the rules need the Prometheus Operator. Their labels must match its selectors.
serviceMonitor:
  enabled: true
  labels: {}
  # Any field of a ServiceMonitor's endpoint, such as scheme, tlsConfig and basicAuth.
  endpoint:
    interval: 15s

rules:
  enabled: true
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboards:
  enabled: true
  labels:
    grafana_dashboard: "1"
  annotations: {}

# A pod that trains the demo and publishes to the exporter: the pattern for your own trainers.
sampleTrainer:
  enabled: false
  # Required if enabled: the image built with --target demo, with its tag.
  image: ""
  args: [--listen=off]
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
