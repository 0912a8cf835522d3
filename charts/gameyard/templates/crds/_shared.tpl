{{/* Every schema part that two kinds, or two places in one kind, have in common. */}}

{{- define "schema.count" }}{type: integer, minimum: 0}{{ end }}
{{- define "schema.port" }}{type: integer, minimum: 1, maximum: 65535}{{ end }}
{{- define "schema.strings" }}{type: object, additionalProperties: {type: string}}{{ end }}
{{- define "schema.time" }}{type: string, format: date-time, nullable: true}{{ end }}
{{- define "schema.amount" }}{x-kubernetes-int-or-string: true, description: "A number, or a percentage such as 25%."}{{ end }}

{{- define "schema.scheduling" -}}
scheduling:
  description: Packed fills few nodes, so that empty ones can go. Distributed spreads servers out.
  type: string
  enum: [Packed, Distributed]
{{- end }}

{{- define "schema.conditions" -}}
conditions:
  type: array
  nullable: true
  x-kubernetes-list-type: map
  x-kubernetes-list-map-keys: [type]
  items:
    type: object
    required: [type, status]
    properties:
      type: {type: string}
      status: {type: string, enum: ["True", "False", Unknown]}
      reason: {type: string}
      message: {type: string}
      observedGeneration: {{ include "schema.count" . }}
      lastTransitionTime: {{ include "schema.time" . }}
{{- end }}

{{/* What a GameServer has in both its spec and its status. */}}
{{- define "schema.serverState" -}}
counters:
  description: Named counts, such as rooms in use.
  type: object
  nullable: true
  maxProperties: 1000
  additionalProperties:
    type: object
    properties:
      count: {type: integer, minimum: 0, default: 0}
      capacity: {type: integer, minimum: 0, default: 1000}
lists:
  description: Named sets of strings, such as connected players.
  type: object
  nullable: true
  maxProperties: 1000
  additionalProperties:
    type: object
    properties:
      capacity: {type: integer, minimum: 0, maximum: 1000, default: 1000}
      values: {type: array, items: {type: string}, maxItems: 1000, default: [], x-kubernetes-list-type: set}
eviction:
  type: object
  properties:
    safe:
      description: Whether a drain (OnUpgrade), or the cluster autoscaler too (Always), may evict the Pod.
      type: string
      enum: [Always, OnUpgrade, Never]
immutableReplicas:
  description: Always 1. A disruption budget needs a scale from its Pods' owner.
  type: integer
  default: 1
  minimum: 1
  maximum: 1
{{- end }}

{{- define "schema.serverSpec" -}}
type: object
required: [template]
properties:
  container:
    description: The game's container. Required when the template has more than one.
    type: string
    maxLength: 63
    pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
  ports:
    type: array
    nullable: true
    items:
      type: object
      properties:
        name: {type: string}
        range: {type: string, description: The named range that the host port comes from.}
        portPolicy:
          description: >-
            Dynamic picks a host port. Static uses hostPort. Passthrough picks one and makes it the
            container port too. None opens no host port.
          type: string
          enum: [Dynamic, Static, Passthrough, None]
        protocol: {type: string, enum: [UDP, TCP, TCPUDP]}
        container: {type: string, description: The container that listens. The game's by default.}
        containerPort: {{ include "schema.port" . }}
        hostPort: {{ include "schema.port" . }}
  health:
    description: How many Health() calls the game may miss before it is Unhealthy.
    type: object
    properties:
      disabled: {type: boolean}
      initialDelaySeconds: {type: integer, minimum: 0, maximum: 2147483648}
      periodSeconds: {type: integer, minimum: 0, maximum: 2147483648}
      failureThreshold: {type: integer, minimum: 1, maximum: 2147483648}
  sdkServer:
    description: The SDK sidecar.
    type: object
    properties:
      logLevel: {type: string, enum: [Error, Info, Debug, Trace]}
      grpcPort: {{ include "schema.port" . }}
      httpPort: {{ include "schema.port" . }}
  players:
    type: object
    nullable: true
    properties:
      initialCapacity: {{ include "schema.count" . }}
  {{- include "schema.scheduling" . | nindent 2 }}
  {{- include "schema.serverState" . | nindent 2 }}
  template: {{ .Files.Get "files/pod-template.json" | trim }}
{{- end }}
