# The images that .ci/images loads into the node.
image: {registry: localhost, tag: ci}

# A request is a share of the node's two cores. These fit, and keep Redis ahead of Pods that are starting.
redis:
  image: localhost/redis:8
  resources: {requests: {cpu: 150m}}
  sentinelResources: &small {requests: {cpu: 30m}}
watcher: {resources: *small}
worker: {resources: *small}
allocationWorker: {resources: *small}
extensions: {resources: *small}
allocator:
  resources: *small
  # The node has no load balancer to wait for.
  drainSeconds: 5
sidecar: {resources: {requests: {cpu: 10m}}}
