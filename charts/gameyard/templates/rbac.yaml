{{- $home := .Release.Namespace }}
{{- range list "watcher" "worker" "allocation-worker" "beat" "allocator" "extensions" "ping" "flower" "redis" }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "gameyard.metadata" (list $ (print "gameyard-" .) $home) }}
{{- end }}

{{- range $role, $rules := .Files.Get "files/permissions.yaml" | fromYaml }}
{{- $name := print "gameyard-" $role }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gameyard.metadata" (list $ $name) }}
rules: {{ toJson $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "gameyard.metadata" (list $ $name) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
{{ include "gameyard.subjects" (list $home $name) }}
{{- end }}
---
# Holds the CA of the API server's proxy certificate, which the aggregated API verifies.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "gameyard.metadata" (list . "gameyard-extensions-authentication" "kube-system") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
{{ include "gameyard.subjects" (list $home "gameyard-extensions") }}
---
# A GameServerAllocationPolicy names a Secret with the client certificate for the other cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gameyard.metadata" (list . "gameyard-multi-cluster") }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
{{- range .Values.multiCluster.anyNamespace | ternary (list "") .Values.gameservers.namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if not . }}Cluster{{ end }}RoleBinding
{{ include "gameyard.metadata" (compact (list $ "gameyard-multi-cluster" .)) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gameyard-multi-cluster}
{{ include "gameyard.subjects" (list $home "gameyard-allocator" "gameyard-extensions" "gameyard-worker") }}
{{- end }}
