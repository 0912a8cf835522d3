# RBAC cannot say "your own GameServer". A Pod's token names its Pod, and a Pod is named as its GameServer.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gameyard.lastingMetadata" (list . "gameyard-sidecar") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [agones.dev], apiVersions: [v1], resources: [gameservers], operations: [UPDATE]}
  matchConditions:
    - name: from-a-sidecar
      expression: >-
        ({{ range .Values.gameservers.otherServiceAccounts }}request.userInfo.username.endsWith(':{{ . }}') || {{ end -}}
        request.userInfo.username.endsWith(':{{ .Values.gameservers.serviceAccount }}'))
        && request.userInfo.username.startsWith('system:serviceaccount:')
  variables:
    {{- range list "labels" "annotations" }}
    - {name: {{ . }}, expression: "object.metadata.?{{ . }}.orValue({})"}
    - {name: old{{ title . }}, expression: "oldObject.metadata.?{{ . }}.orValue({})"}
    {{- end }}
    - name: ofAState
      expression: >-
        ['agones.dev/last-allocated', 'gameyard.dev/ended-reason', 'gameyard.dev/ended-message', 'gameyard.dev/ended-from',
        'gameyard.dev/sdk-write']
    - name: ofAMatch
      expression: >-
        ['agones.dev/errored-at', 'gameyard.dev/idempotency-key', 'gameyard.dev/allocation-keys', 'gameyard.dev/match-ends-at']
  validations:
    - reason: Forbidden
      message: a sidecar may change only its own GameServer
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/pod-name'].orValue([]) == [request.name]
        && request.userInfo.username.startsWith('system:serviceaccount:' + request.namespace + ':')
    - reason: Forbidden
      message: a sidecar may not change spec, finalizers or ownerReferences
      expression: >-
        object.spec == oldObject.spec
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
    - reason: Forbidden
      message: a sidecar may change only the labels that begin with agones.dev/sdk-
      expression: >-
        variables.labels == variables.oldLabels
        || variables.labels.all(k, k.startsWith('agones.dev/sdk-') || variables.oldLabels[?k] == variables.labels[?k])
        && variables.oldLabels.all(k, k in variables.labels || k.startsWith('agones.dev/sdk-'))
    - reason: Forbidden
      message: a sidecar may change only the annotations that begin with agones.dev/sdk-, and those that go with a state
      expression: >-
        variables.annotations == variables.oldAnnotations
        || variables.annotations.all(k, k.startsWith('agones.dev/sdk-') || k in variables.ofAState
        || variables.oldAnnotations[?k] == variables.annotations[?k])
        && variables.oldAnnotations.all(k, k in variables.annotations || k.startsWith('agones.dev/sdk-')
        || k in variables.ofAState || k in variables.ofAMatch)
    - reason: Forbidden
      message: a sidecar may not change its address, ports, node or eviction, or go back to a state before RequestReady
      expression: >-
        {{- range list "address" "addresses" "ports" "nodeName" "eviction" }}
        object.?status.?{{ . }} == oldObject.?status.?{{ . }} &&
        {{- end }}
        (object.?status.?state == oldObject.?status.?state
        || object.?status.?state.orValue('') in ['RequestReady', 'Ready', 'Reserved', 'Allocated', 'Shutdown', 'Unhealthy'])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "gameyard.lastingMetadata" (list . "gameyard-sidecar") }}
spec:
  policyName: gameyard-sidecar
  validationActions: [Deny]
