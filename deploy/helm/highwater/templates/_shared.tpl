{{- define "highwater.name" -}}
{{ contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 48 | trimSuffix "-" }}
{{- end }}

{{- define "highwater.selector" -}}
app.kubernetes.io/name: highwater-exporter
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "highwater.metadata" -}}
name: {{ include "highwater.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "highwater.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The settings that the exporter's pod and the sample trainer's share. */}}
{{- define "highwater.pod" -}}
automountServiceAccountToken: false
{{- range $key := list "imagePullSecrets" "affinity" "tolerations" }}
{{- with index $.Values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes the user id. */}}
{{- define "highwater.unprivileged" -}}
runAsNonRoot: true
runAsUser: {{ . }}
runAsGroup: {{ . }}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}
