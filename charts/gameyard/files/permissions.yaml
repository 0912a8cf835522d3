# What each role may do in the Kubernetes API. The roles that are not here get no token.
watcher:
  - {apiGroups: [agones.dev], resources: [gameservers, gameserversets, fleets], verbs: [list, watch]}
  - {apiGroups: [autoscaling.agones.dev], resources: [fleetautoscalers], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods, nodes, resourcequotas], verbs: [list, watch]}
worker:
  - {apiGroups: [agones.dev], resources: [gameservers, gameserversets], verbs: [get, list, create, update, delete]}
  - {apiGroups: [agones.dev], resources: [fleets], verbs: [get, update]}
  - {apiGroups: [agones.dev], resources: [gameserversets/status, fleets/status], verbs: [update]}
  - {apiGroups: [agones.dev], resources: [gameservers/finalizers, gameserversets/finalizers, fleets/finalizers], verbs: [update]}
  - {apiGroups: [autoscaling.agones.dev], resources: [fleetautoscalers], verbs: [get]}
  - {apiGroups: [autoscaling.agones.dev], resources: [fleetautoscalers/status], verbs: [update]}
  - {apiGroups: [""], resources: [pods], verbs: [get, create, delete]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - &events {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, delete]}
  - &cloud {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [get]}
  - &policies {apiGroups: [multicluster.agones.dev], resources: [gameserverallocationpolicies], verbs: [list]}
allocation-worker:
  - {apiGroups: [agones.dev], resources: [gameservers], verbs: [get, list, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  - *events
allocator:
  - *policies
extensions:
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - *cloud
  - *policies
