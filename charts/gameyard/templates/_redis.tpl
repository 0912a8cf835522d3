{{/* These take root, namespace, mode and secret (a name, or empty to make one). */}}

{{/* What a role needs to reach this Redis, as YAML. */}}
{{- define "gameyard.redisClient" -}}
{{- $external := .root.Values.redis.external }}
env:
  {{- if eq .mode "external" }}
  GAMEYARD_REDIS_URL: {{ required "redis.external.url is required when redis.mode is external" $external.url | quote }}
  GAMEYARD_REDIS_MASTER: {{ $external.masterName | quote }}
  {{- if $external.caSecret }}
  SSL_CERT_FILE: /etc/gameyard/redis-ca/ca.crt
mounts:
  redis-ca: {{ $external.caSecret | quote }}
  {{- end }}
  {{- else if eq .mode "single" }}
  GAMEYARD_REDIS_URL: redis://gameyard-redis-0.{{ .namespace }}.svc:6379/0
  {{- else }}
  GAMEYARD_REDIS_URL: {{ range until 3 }}{{ if . }};{{ end }}sentinel://gameyard-redis-{{ . }}.{{ $.namespace }}.svc:26379{{ end }}
  {{- end }}
{{- if or .secret (ne .mode "external") }}
passwords:
  GAMEYARD_REDIS_PASSWORD: {{ .secret | default "gameyard-redis" | quote }}
{{- end }}
{{- end }}

{{- define "gameyard.redis" }}
{{- $values := .root.Values.redis }}
{{- $group := eq .mode "sentinel" }}
{{- $size := $group | ternary 3 1 }}
{{- $metadata := include "gameyard.metadata" (list .root "gameyard-redis" .namespace) }}
{{- $self := dict "root" .root "namespace" .namespace "role" "redis" }}
{{- if not .secret }}
{{- include "gameyard.password" (list .root "gameyard-redis" .namespace) }}
{{- end }}
{{- range until $size }}
---
apiVersion: v1
kind: Service
{{ include "gameyard.metadata" (list $.root (print "gameyard-redis-" .) $.namespace) }}
spec:
  selector: {statefulset.kubernetes.io/pod-name: gameyard-redis-{{ . }}}
  # Members become ready only by reaching each other.
  publishNotReadyAddresses: true
  ports:
    - {name: redis, port: 6379}
    {{- if $group }}
    - {name: sentinel, port: 26379}
    {{- end }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
{{ $metadata }}
data:
  redis.sh: |
    {{- .root.Files.Get "files/redis.sh" | nindent 4 }}
---
apiVersion: apps/v1
kind: StatefulSet
{{ $metadata }}
spec:
  replicas: {{ $size }}
  serviceName: gameyard-redis
  podManagementPolicy: Parallel
  selector: {matchLabels: {{ include "gameyard.selector" "redis" }}}
  template:
    {{- include "gameyard.pod" $self | nindent 4 }}
      containers:
        {{- range $group | ternary (list "server" "sentinel") (list "server") }}
        {{- $server := eq . "server" }}
        - name: {{ . }}
          image: {{ $values.image | quote }}
          command: [sh, /etc/gameyard/redis.sh, {{ . }}]
          env:
            - {name: MEMBERS, value: "{{ if $group }}gameyard-redis-0 gameyard-redis-1 gameyard-redis-2{{ end }}"}
            - {name: DOWN_AFTER_MILLISECONDS, value: "{{ int $values.downAfterMilliseconds }}"}
            - {name: POD_NAMESPACE, value: {{ $.namespace | quote }}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: REDISCLI_AUTH, valueFrom: {secretKeyRef: {name: {{ $.secret | default "gameyard-redis" | quote }}, key: password}}}
          ports:
            - {name: {{ . }}, containerPort: {{ $server | ternary 6379 26379 }}}
          resources: {{ $server | ternary $values.resources $values.sentinelResources | toJson }}
          livenessProbe: {tcpSocket: {port: {{ . }}}, periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 12}
          {{- if $server }}
          readinessProbe: {exec: {command: [sh, /etc/gameyard/redis.sh, ready]}, periodSeconds: 5, timeoutSeconds: 10}
          {{- if $group }}
          lifecycle:
            preStop: {exec: {command: [sh, /etc/gameyard/redis.sh, hand-over]}}
          {{- end }}
          {{- end }}
          {{- include "gameyard.restricted" . | nindent 10 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: script, mountPath: /etc/gameyard, readOnly: true}
        {{- end }}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory}}
        - {name: script, configMap: {name: gameyard-redis}}
{{- if $group }}
{{- include "gameyard.budget" $self }}
{{- end }}
{{- if $values.networkPolicy }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ $metadata }}
spec:
  podSelector: {matchLabels: {{ include "gameyard.selector" "redis" }}}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 6379}, {port: 26379}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: gameyard}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: NotIn, values: [ping]}
              - {key: agones.dev/role, operator: DoesNotExist}
{{- end }}
{{- end }}
