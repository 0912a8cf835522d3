# The images that .ci/images loads into the node.
image: {registry: localhost, tag: ci}
redis: {image: "localhost/redis:8"}
# The node has no load balancer to wait for.
allocator: {drainSeconds: 5}
