{{- if .Values.balloons }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
{{ include "gameyard.metadata" (list . "gameyard-balloon") }}
# The lowest priority for which the cluster autoscaler still adds nodes.
value: -10
preemptionPolicy: Never
description: Placeholders that give way to game servers.
{{- end }}
{{- range .Values.balloons }}
{{- $selector := dict "gameyard.dev/balloon" .name }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "gameyard.metadata" (list $ (print "gameyard-balloon-" .name) (.namespace | default "default")) }}
spec:
  replicas: {{ .replicas }}
  selector: {matchLabels: {{ toJson $selector }}}
  template:
    metadata:
      # With the game servers' label and affinity, each is drawn to the nodes that the other fills.
      labels: {{ merge (dict "agones.dev/role" "gameserver") $selector | toJson }}
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: "true"
    spec:
      priorityClassName: gameyard-balloon
      terminationGracePeriodSeconds: 0
      automountServiceAccountToken: false
      nodeSelector: {{ .nodeSelector | default dict | toJson }}
      tolerations: {{ .tolerations | default list | toJson }}
      affinity:
        podAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector: {matchLabels: {agones.dev/role: gameserver}}
      {{- include "gameyard.pullSecrets" $ | nindent 6 }}
      containers:
        - name: balloon
          # So a warm node already holds the sidecar's image.
          image: {{ include "gameyard.image" (list $ "gameyard-sidecar") | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [sleep, infinity]
          resources: {{ toJson .resources }}
          {{- include "gameyard.restricted" . | nindent 10 }}
{{- end }}
