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

{{/* Takes (root, name). */}}
{{- define "gameyard.image" -}}
{{- $root := first . }}
{{- with $root.Values.image.registry }}{{ trimSuffix "/" . }}/{{ end }}{{ last . }}:{{ $root.Values.image.tag | default $root.Chart.AppVersion }}
{{- end }}

{{- define "gameyard.sidecarImage" -}}
{{ .Values.sidecar.image | default (include "gameyard.image" (list . "gameyard-sidecar")) }}
{{- end }}

{{- define "gameyard.pullSecrets" -}}
{{- with .Values.image.pullSecrets -}}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes a role's name. */}}
{{- define "gameyard.selector" -}}
{app.kubernetes.io/name: gameyard, app.kubernetes.io/component: {{ . }}}
{{- end }}

{{/* Takes (namespace, account, ...). */}}
{{- define "gameyard.subjects" -}}
{{- $namespace := first . -}}
subjects:
  {{- range rest . }}
  - {kind: ServiceAccount, name: {{ . | quote }}, namespace: {{ $namespace | quote }}}
  {{- end }}
{{- end }}

{{/* Takes (root, name, namespace). The password is made once, and kept across upgrades. */}}
{{- define "gameyard.password" }}
---
apiVersion: v1
kind: Secret
{{ include "gameyard.metadata" . }}
data:
  password: {{ dig "data" "password" (randAlphaNum 32 | b64enc) (lookup "v1" "Secret" (last .) (index . 1)) }}
{{- end }}

{{/* Takes root, name, namespace, role, ports and service (its values). */}}
{{- define "gameyard.service" }}
---
apiVersion: v1
kind: Service
{{ include "gameyard.metadata" (list .root .name .namespace) }}
{{- with .service.annotations }}
  annotations: {{ toJson . }}
{{- end }}
spec:
  type: {{ .service.type }}
  selector: {{ include "gameyard.selector" .role }}
  ports: {{ toJson .ports }}
  {{- if ne .service.type "ClusterIP" }}
  externalTrafficPolicy: {{ .service.externalTrafficPolicy }}
  {{- end }}
  {{- if eq .service.type "LoadBalancer" }}
  {{- range $field, $value := pick .service "loadBalancerIP" "loadBalancerSourceRanges" }}
  {{- with $value }}
  {{ $field }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- end }}
{{- end }}
