apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
{{ include "gameyard.lastingMetadata" (list . "gameserverallocationpolicies.multicluster.agones.dev") }}
spec:
  group: multicluster.agones.dev
  scope: Namespaced
  names: {kind: GameServerAllocationPolicy, plural: gameserverallocationpolicies, shortNames: [gsap]}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: A cluster that a multi-cluster allocation may use.
          type: object
          properties:
            spec:
              type: object
              required: [priority, weight]
              properties:
                priority: {type: integer, format: int32, minimum: 0, description: The lowest is tried first.}
                weight: {type: integer, format: int64, minimum: 0, description: The share among equal priorities.}
                connectionInfo:
                  type: object
                  required: [namespace]
                  properties:
                    clusterName: {type: string}
                    namespace: {type: string, description: Where to allocate in that cluster.}
                    allocationEndpoints:
                      description: Its allocators. Leave this out to mean the local cluster.
                      type: array
                      minItems: 1
                      items: {type: string}
                    secretName: {type: string, description: A Secret beside this policy with the client certificate.}
                    serverCa: {type: string, format: byte}
