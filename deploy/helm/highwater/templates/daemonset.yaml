apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "highwater.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "highwater.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels:
        {{- include "highwater.selector" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "highwater.pod" . | nindent 6 }}
      {{- /* The Operator waits for a pod only if the label is in its nodeSelector, not its affinity. */}}
      {{- $client := ternary (dict "nvidia.com/gpu.deploy.client" "true") dict .Values.gpuOperatorClient }}
      {{- with merge $client (.Values.nodeSelector | default dict) }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      hostPID: {{ .Values.hostPID }}
      containers:
        - name: exporter
          image: "{{ required "Set image.repository to where you pushed the image built from deploy/Dockerfile" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion | toJson | trimAll "\"" }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --web.listen-address=:10090
            - --status.dir=/run/highwater
            {{- if .Values.webConfigSecret }}
            - --web.config.file=/etc/highwater/web.yml
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env: {{ toJson . }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 10090}
          {{- range $probe, $path := dict "livenessProbe" "/-/healthy" "readinessProbe" "/-/ready" }}
          {{ $probe }}:
            {{- if $.Values.webConfigSecret }}
            # The kubelet has no password or client certificate.
            tcpSocket: {port: metrics}
            {{- else }}
            httpGet: {port: metrics, path: {{ $path }}}
            {{- end }}
            timeoutSeconds: 5
          {{- end }}
          resources: {{ toJson .Values.resources }}
          securityContext:
            {{- include "highwater.unprivileged" 65534 | nindent 12 }}
          volumeMounts:
            - name: status
              mountPath: /run/highwater
              subPath: {{ quote .Values.statusDirectory.subPath }}
              readOnly: true
            # The image's STATE_DIRECTORY.
            - {name: state, mountPath: /var/lib/highwater-exporter}
            {{- if .Values.webConfigSecret }}
            - {name: web-config, mountPath: /etc/highwater, readOnly: true}
            {{- end }}
      volumes:
        - name: status
          hostPath: {path: {{ quote .Values.statusDirectory.hostPath }}, type: Directory}
        - name: state
          emptyDir: {}
        {{- with .Values.webConfigSecret }}
        - name: web-config
          secret: {secretName: {{ quote . }}}
        {{- end }}
