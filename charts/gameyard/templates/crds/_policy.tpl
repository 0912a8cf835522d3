{{- define "schema.endpoint" -}}
type: object
nullable: true
properties:
  url: {type: string}
  service:
    type: object
    required: [namespace, name]
    properties:
      namespace: {type: string}
      name: {type: string}
      path: {type: string}
      port: {type: integer}
  caBundle: {type: string, format: byte}
{{- end }}

{{/* An autoscaler policy's fields. A schema cannot recurse, so this takes the kinds that may still nest here. */}}
{{- define "schema.policy" -}}
type: {type: string, enum: {{ concat (list "Buffer" "Webhook" "Counter" "List" "Wasm") . | toJson }}}
buffer:
  description: Keeps this many servers Ready beyond the Allocated ones.
  type: object
  nullable: true
  required: [maxReplicas]
  properties:
    bufferSize: {{ include "schema.amount" . }}
    minReplicas: {type: integer, minimum: 0}
    maxReplicas: {type: integer, minimum: 1}
{{- range list "counter" "list" }}
{{ . }}:
  description: Keeps this much of a {{ . }}'s capacity free across the fleet.
  type: object
  nullable: true
  required: [key, bufferSize, maxCapacity]
  properties:
    key: {type: string}
    bufferSize: {{ include "schema.amount" . }}
    minCapacity: {type: integer, minimum: 0}
    maxCapacity: {type: integer, minimum: 1}
{{- end }}
webhook:
  description: Asks this endpoint for the fleet's size.
  {{- include "schema.endpoint" . | nindent 2 }}
wasm:
  description: Not supported. It is declared so that admission can say so, and stored objects keep it.
  type: object
  nullable: true
  x-kubernetes-preserve-unknown-fields: true
{{- if has "Schedule" . }}
schedule:
  description: Applies a policy at certain times only.
  type: object
  nullable: true
  required: [policy]
  properties:
    between:
      type: object
      nullable: true
      properties:
        start: {type: string, description: RFC 3339.}
        end: {type: string, description: RFC 3339.}
    activePeriod:
      type: object
      nullable: true
      properties:
        timezone: {type: string, description: "An IANA name, such as Europe/Oslo."}
        startCron: {type: string}
        duration: {type: string, description: Such as 1h30m.}
    policy:
      type: object
      required: [type]
      properties:
        {{- include "schema.policy" list | nindent 8 }}
{{- end }}
{{- if has "Chain" . }}
chain:
  description: The first entry that applies decides.
  type: array
  nullable: true
  items:
    type: object
    nullable: true
    required: [type]
    properties:
      id: {type: string}
      {{- include "schema.policy" (list "Schedule") | nindent 6 }}
{{- end }}
{{- end }}
