{{- define "gameyard.labels" -}}
app.kubernetes.io/name: gameyard
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes (root, name) or (root, name, namespace). */}}
{{- define "gameyard.metadata" -}}
metadata:
  name: {{ index . 1 | quote }}
  {{- if eq (len .) 3 }}
  namespace: {{ index . 2 | quote }}
  {{- end }}
  labels:
    {{- include "gameyard.labels" (first .) | nindent 4 }}
{{- end }}

{{/* The same, for what a running match needs: `helm uninstall` leaves it, unless it is asked to end the matches. */}}
{{- define "gameyard.lastingMetadata" -}}
{{ include "gameyard.metadata" . }}
{{- if not (first .).Values.uninstall.deleteGameServers }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
{{- end }}
