# Prometheus rules. Every gateway exports the same figures of the fleet, hence `max`.
groups:
  - name: toolrail
    rules:
      - alert: ToolrailFleetUnseen
        expr: absent(toolrail_dependency_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No gateway is scraped, so the backlog is unknown to alerts and autoscalers.

      - alert: ToolrailDependencyDown
        expr: max by (job, dependency) (toolrail_dependency_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No gateway gets an answer from {{ $labels.dependency }}."
          description: Run `toolrail doctor`.

      - alert: ToolrailRecordsLost
        expr: max by (job, toolset) (delta(toolrail_lost_records_total[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Kafka deleted calls of {{ $labels.toolset }} before they were read."
          description: They get no result. Have their senders send them again, with the same ids.

      - alert: ToolrailNoWorkers
        expr: |
          max by (job, toolset) (toolrail_backlog_calls) > 0
          and max by (job, toolset) (toolrail_live_workers) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.toolset }} has work and no worker."

      - alert: ToolrailCallsWait
        expr: max by (job, toolset) (toolrail_oldest_wait_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A call of {{ $labels.toolset }} that could run has waited over 5 minutes."
          description: Add workers, or look for a hot key with `toolrail status`.

      - alert: ToolrailKeysHeld
        expr: max by (job, toolset) (toolrail_open_calls{state="held"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Dead letters of {{ $labels.toolset }} keep their keys waiting."
          description: Settle them with `toolrail dlq`.

      - alert: ToolrailDeadLetters
        expr: max by (job, toolset) (toolrail_open_calls{state="dead"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.toolset }} has open dead letters."
          description: Settle them with `toolrail dlq`.

      - alert: ToolrailBreakerOpen
        expr: max by (job, toolset) (toolrail_open_breakers) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A breaker of {{ $labels.toolset }} is open. `toolrail status` names the tool."

      - alert: ToolrailLeftPaused
        expr: max by (job, toolset) (toolrail_pauses) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.toolset }}, or a tool of it, has been paused for 2 hours."

      - alert: ToolrailToolFails
        expr: |
          sum by (job, toolset, tool) (rate(toolrail_attempts_total{outcome="failed"}[5m]))
          / sum by (job, toolset, tool) (rate(toolrail_attempts_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the attempts of {{ $labels.tool }} raise or time out."

      - alert: ToolrailWorkerUnready
        expr: toolrail_unready_workers > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The worker at {{ $labels.instance }} is not ready: {{ $labels.reason }}."

      - alert: ToolrailEnqueuedCallsWait
        expr: max by (job, state) (toolrail_enqueued_oldest_seconds{state!="sent"}) > 300
        labels: {severity: critical}
        annotations:
          summary: "Enqueued calls have not been sent for 5 minutes. They are {{ $labels.state }}."
          description: Run `toolrail doctor --database URL`.

      - alert: ToolrailGatewayErrors
        expr: |
          sum by (job) (rate(toolrail_http_requests_total{status=~"5.."}[5m]))
          / sum by (job) (rate(toolrail_http_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over a twentieth of the gateway's answers are server errors.
