# `max by` drops the watcher's own labels, so that a change of watcher does not restart an alert's wait.
groups:
  - name: gameyard-control-plane
    rules:
      - alert: GameyardNoWatcher
        expr: max by (namespace) (gameyard_watcher_active) == 0 or absent(gameyard_watcher_active)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No watcher is active, so nothing is scaled.
          description: Redis, the Kubernetes API or every watcher is down. Run `gameyard doctor`.
      - alert: GameyardRoleDown
        expr: max by (namespace, role) (gameyard_live_processes) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.role }} is running.
          description: Run `gameyard doctor`.
      - alert: GameyardQueueStalled
        expr: max by (namespace, task) (gameyard_queue_oldest_seconds) > 30
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Work for {{ $labels.task }} has waited {{ $value | humanizeDuration }}.
          description: Read the workers' logs, and add replicas if they are only busy.
      - alert: GameyardWatchLagging
        expr: histogram_quantile(0.9, sum by (le) (rate(gameyard_watch_lag_seconds_bucket[5m]))) > 8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The watcher is {{ $value | humanizeDuration }} behind the cluster.
          description: It may be short of CPU, the API server may be overloaded, or their clocks may differ.
  - name: gameyard-players
    rules:
      - alert: GameyardAllocationErrors
        expr: >-
          sum(rate(agones_gameserver_allocations_duration_seconds_count{status="error"}[5m]))
          / sum(rate(agones_gameserver_allocations_duration_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of allocations fail."
          description: Run `gameyard doctor`.
      - alert: GameyardFleetEmpty
        expr: >-
          max by (namespace, name) (agones_fleets_replicas_count{type="ready"}) == 0
          and max by (namespace, name) (agones_fleets_replicas_count{type="desired"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The Fleet {{ $labels.name }} has no Ready server.
          description: Run `gameyard why fleet/{{ $labels.name }} -n {{ $labels.namespace }}`.
      - alert: GameyardFleetFailing
        expr: max by (namespace, fleet_name) (gameyard_fleet_failing) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The Fleet {{ $labels.fleet_name }} cannot start servers.
          description: Run `gameyard why fleet/{{ $labels.fleet_name }} -n {{ $labels.namespace }}`.
      - alert: GameyardAutoscalerFailing
        expr: max by (namespace, name, fleet_name) (agones_fleet_autoscalers_able_to_scale) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The autoscaler {{ $labels.name }} cannot apply its policy.
          description: Run `gameyard why fleet/{{ $labels.fleet_name }} -n {{ $labels.namespace }}`.
      # A series is born at 1, which `increase` does not see. The second half finds those that are new.
      - alert: GameyardMatchesLost
        expr: >-
          sum by (namespace, fleet_name, reason) (
            increase(gameyard_gameserver_endings_total{type="Unhealthy", prior_state="Allocated"}[10m]) > 0
            or (
              gameyard_gameserver_endings_total{type="Unhealthy", prior_state="Allocated"}
              unless gameyard_gameserver_endings_total offset 10m
            )
          )
        labels: {severity: warning}
        annotations:
          summary: Matches of {{ $labels.fleet_name }} ended early, for the reason {{ $labels.reason }}.
          description: Read the Warning Events in {{ $labels.namespace }}.
