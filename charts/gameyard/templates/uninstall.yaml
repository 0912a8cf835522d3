{{- $ending := .Values.uninstall.deleteGameServers }}
{{- $metadata := include "gameyard.metadata" (list . "gameyard-uninstall" .Release.Namespace) }}
{{- $clusterMetadata := include "gameyard.metadata" (list . "gameyard-uninstall") }}
{{- /* Servers are deleted while their CRD is still there. Finalizers come off once no worker can add one. */}}
{{- $hook := dict "helm.sh/hook" ($ending | ternary "pre-delete" "post-delete") "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
{{ $metadata }}
  annotations: {{ toJson $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ $clusterMetadata }}
  annotations: {{ toJson $hook }}
rules:
  - {apiGroups: [agones.dev], resources: [gameservers], verbs: [list, patch]}
  {{- if $ending }}
  - {apiGroups: [agones.dev], resources: [gameservers, gameserversets, fleets], verbs: [list, delete]}
  - {apiGroups: [autoscaling.agones.dev], resources: [fleetautoscalers], verbs: [list, delete]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ $clusterMetadata }}
  annotations: {{ toJson $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gameyard-uninstall}
{{ include "gameyard.subjects" (list .Release.Namespace "gameyard-uninstall") }}
---
apiVersion: batch/v1
kind: Job
{{ $metadata }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  template:
    spec:
      serviceAccountName: gameyard-uninstall
      restartPolicy: OnFailure
      enableServiceLinks: false
      nodeSelector: {{ merge (deepCopy .Values.placement.nodeSelector) (dict "kubernetes.io/os" "linux") | toJson }}
      tolerations: {{ toJson .Values.placement.tolerations }}
      {{- include "gameyard.pullSecrets" . | nindent 6 }}
      containers:
        - name: uninstall
          image: {{ include "gameyard.image" (list . "gameyard") | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [workers.uninstall{{ if $ending }}, --end-matches{{ end }}]
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          {{- include "gameyard.restricted" . | nindent 10 }}
