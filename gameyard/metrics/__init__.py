"""Prometheus metrics. Each fact has one reporter, so sums over replicas are right.

The active watcher reports the cluster and the queues. Any other process reports only what it did itself.
"""

import prometheus_client

# They would double the number of series, and Agones has none.
prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
