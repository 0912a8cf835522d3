{{- /* For the people who use the CLI. Nothing is bound to them. */}}
{{- $viewer := list
  (dict "apiGroups" (list "agones.dev") "resources" (list "fleets" "gameserversets" "gameservers") "verbs" (list "get" "list"))
  (dict "apiGroups" (list "autoscaling.agones.dev") "resources" (list "fleetautoscalers") "verbs" (list "get" "list"))
  (dict "apiGroups" (list "") "resources" (list "pods" "events") "verbs" (list "get" "list"))
  (dict "apiGroups" (list "allocation.agones.dev") "resources" (list "overviews") "verbs" (list "get")) }}
{{- $calls := dict "apiGroups" (list "allocation.agones.dev") "resources" (list "taskcalls") "verbs" (list "create") }}
{{- range $name, $rules := dict "gameyard-viewer" $viewer "gameyard-operator" (append $viewer $calls) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gameyard.metadata" (list $ $name) }}
rules: {{ toJson $rules }}
{{- end }}
