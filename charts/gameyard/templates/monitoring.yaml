{{- $home := .Release.Namespace }}
{{- $monitoring := .Values.monitoring }}
{{- $labels := merge (include "gameyard.labels" . | fromYaml) $monitoring.labels }}

{{- if $monitoring.serviceMonitor.enabled }}
{{- $namespaces := list $home }}
{{- range .Values.namespaceAllocators }}
{{- $namespaces = append $namespaces .namespace }}
{{- end }}
{{- range $namespaces }}
---
apiVersion: v1
kind: Service
{{ include "gameyard.metadata" (list $ "gameyard-metrics" .) }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  # A process that is draining has counts left to report.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: gameyard}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: gameyard, namespace: {{ $home | quote }}, labels: {{ toJson $labels }}}
spec:
  namespaceSelector: {matchNames: {{ toJson $namespaces }}}
  selector: {matchLabels: {{ include "gameyard.selector" "metrics" }}}
  endpoints:
    - port: metrics
      interval: {{ $monitoring.interval }}
      # Keeps a Fleet's `namespace` from being replaced by the watcher's.
      honorLabels: true
{{- end }}

{{- if $monitoring.rules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: gameyard, namespace: {{ $home | quote }}, labels: {{ toJson $labels }}}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gameyard-dashboard
  namespace: {{ $home | quote }}
  labels: {{ merge (deepCopy $labels) (dict "grafana_dashboard" "1") | toJson }}
data:
  gameyard.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
