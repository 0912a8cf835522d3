{{- $account := .Values.gameservers.serviceAccount }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gameyard.lastingMetadata" (list . $account) }}
rules:
  - {apiGroups: [agones.dev], resources: [gameservers], verbs: [get, list, watch, patch, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
{{- range .Values.gameservers.namespaces }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "gameyard.lastingMetadata" (list $ $account .) }}
{{ include "gameyard.pullSecrets" $ }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "gameyard.lastingMetadata" (list $ (print $account "-access") .) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $account | quote }}}
{{ include "gameyard.subjects" (list . $account) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "gameyard.lastingMetadata" (list $ "agones-gameserver-safe-to-evict-false" .) }}
spec:
  maxUnavailable: 0%
  selector:
    matchLabels:
      agones.dev/safe-to-evict: "false"
{{- end }}
