{{- if .Values.sampleTrainer.enabled }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "highwater.name" . }}-sample-trainer
  namespace: {{ .Release.Namespace | quote }}
spec:
  {{- include "highwater.pod" . | nindent 2 }}
  {{- with .Values.nodeSelector }}
  nodeSelector: {{ toJson . }}
  {{- end }}
  restartPolicy: Never
  containers:
    - name: trainer
      image: {{ required "Set sampleTrainer.image to the image built from deploy/Dockerfile with --target demo" .Values.sampleTrainer.image | quote }}
      args: {{ toJson .Values.sampleTrainer.args }}
      # A trainer needs this name, which all its ranks share, and the status volume below.
      env:
        - {name: HIGHWATER_RUN, value: sample}
      resources: {{ toJson .Values.sampleTrainer.resources }}
      securityContext:
        {{- include "highwater.unprivileged" 1000 | nindent 8 }}
      volumeMounts:
        - name: status
          mountPath: /run/highwater
          subPath: {{ quote .Values.statusDirectory.subPath }}
  volumes:
    - name: status
      hostPath: {path: {{ quote .Values.statusDirectory.hostPath }}, type: Directory}
{{- end }}
