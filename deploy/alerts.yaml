# Prometheus rules. For the Prometheus operator, this file is the `spec` of a PrometheusRule.
groups:
  - name: hubq
    rules:
      - alert: HubqNoLeader
        expr: max by (job, namespace) (hubq_leader) == 0 or absent(hubq_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of hubq leads, so no job is admitted.
          description: Look at the pods of hubq-manager or hubq-agent, and at their Lease.
      - alert: HubqWorkerUnreachable
        expr: hubq_worker_connected == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The hub cannot reach worker {{ $labels.cluster }}.
          description: After workerLostTimeout its jobs may be dispatched again. Run hubq doctor.
      - alert: HubqAgentDown
        expr: hubq_worker_agent_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The agent on worker {{ $labels.cluster }} is down, so nothing starts there.
          description: Look at the pods of hubq-agent there.
      - alert: HubqTokenNotRenewed
        expr: hubq_worker_token_remaining_seconds < hubq_worker_token_lifetime_seconds / 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The hub's token for worker {{ $labels.cluster }} has less than half its life left.
          description: The manager's log says why it is not renewed. hubq join issues a new one.
      - alert: HubqClusterQueueInactive
        expr: kueue_cluster_queue_status{status="pending"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: ClusterQueue {{ $labels.cluster_queue }} admits nothing.
          description: Its Active condition says why, and so does hubq status.
      - alert: HubqQueueStalled
        expr: |
          sum by (job, cluster_queue) (kueue_pending_workloads)
            + sum by (job, cluster_queue) (kueue_reserving_active_workloads) > 0
          and sum by (job, cluster_queue) (kueue_admitted_active_workloads) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Jobs wait in ClusterQueue {{ $labels.cluster_queue }}, and none runs.
          description: Run hubq jobs -A, and hubq explain on the first.
      - alert: HubqJobsKeepMoving
        expr: |
          sum by (cluster) (increase(hubq_cycles_total{cluster!="", outcome="AdmissionCheck"}[30m])) > 20
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.cluster }} keeps losing or refusing its jobs.
          description: Each starts afresh. hubq explain shows a job's past cycles.
      - alert: HubqWorkloadsSetAside
        expr: hubq_workloads_set_aside > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Some Workloads are {{ $labels.reason }}, and hubq leaves them as they are.
          description: hubq jobs -A marks their jobs with Problem, and hubq explain gives the cause.
      - alert: HubqHistoryBehind
        expr: hubq_history_lag_seconds > 120
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The history is not being recorded. Jobs run as before.
          description: Its database is down, slow or full. The log of hubq-history says which.
      - alert: HubqApiCallsFailing
        expr: |
          sum by (job, cluster) (rate(hubq_api_requests_total{code=~"none|401|429|5.."}[5m]))
            / sum by (job, cluster) (rate(hubq_api_requests_total[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than a fifth of the calls to cluster {{ $labels.cluster }} fail.
          description: Its API server is overloaded or cut off, or no longer accepts hubq's token.
