apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
{{ include "gameyard.lastingMetadata" (list . "fleetautoscalers.autoscaling.agones.dev") }}
spec:
  group: autoscaling.agones.dev
  scope: Namespaced
  names: {kind: FleetAutoscaler, plural: fleetautoscalers, singular: fleetautoscaler, shortNames: [fas]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          description: Sets a Fleet's replicas by demand.
          type: object
          properties:
            spec:
              type: object
              required: [fleetName, policy]
              properties:
                fleetName: {type: string, minLength: 1, maxLength: 63, pattern: "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"}
                policy:
                  type: object
                  required: [type]
                  properties:
                    {{- include "schema.policy" (list "Schedule" "Chain") | nindent 20 }}
                sync:
                  type: object
                  required: [type]
                  properties:
                    type: {type: string, enum: [FixedInterval]}
                    fixedInterval:
                      type: object
                      nullable: true
                      required: [seconds]
                      properties:
                        seconds: {type: integer, minimum: 0, exclusiveMinimum: true}
                scaleDownDelaySeconds:
                  description: The fleet shrinks only once the policy has asked for less for this long.
                  type: integer
                  minimum: 0
                scaleOnAllocation:
                  description: Grows the fleet as allocations happen, without waiting for the next sync.
                  type: boolean
            status:
              type: object
              properties:
                currentReplicas: {type: integer}
                desiredReplicas: {type: integer}
                lastScaleTime: {{ include "schema.time" . }}
                ableToScale: {type: boolean}
                scalingLimited: {type: boolean}
                lastAppliedPolicy: {type: string, default: ""}
                {{- include "schema.conditions" . | nindent 16 }}
