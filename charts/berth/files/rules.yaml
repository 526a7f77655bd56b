apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: berth
  namespace: berth-system
spec:
  groups:
    - name: berth
      rules:
        - alert: BerthDown
          expr: absent(up{job="berth"} == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica of berth answers, so its pods are not being scheduled.
        - alert: BerthHasNoLeader
          expr: max(leader_election_master_status{job="berth"}) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica of berth holds the Lease. The log says who does, or why berth cannot.
        - alert: BerthLeaseHeldByOther
          # No job is named, since a static pod is scraped as kube-scheduler.
          expr: max by (name) (berth_lease_held_by_other{name!=""}) == 1
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: Something other than berth holds the Lease {{ $labels.name }}. Pods that name berth wait, and gangs may be bound in part.
        - alert: BerthHasNoStandby
          expr: sum(up{job="berth"}) == 1
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: Only one replica of berth answers.
        - alert: BerthBacklog
          expr: |
            scheduler_pending_pods{job="berth", queue="active"} > 100
              and on (instance) leader_election_master_status{job="berth"} == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} pods are waiting for berth to try them."
        - alert: BerthSchedulingErrors
          expr: sum(rate(scheduler_schedule_attempts_total{job="berth", result="error"}[5m])) > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: Attempts keep ending in errors. Look for pods whose condition has the reason SchedulerError.
        - alert: BerthWritesFailing
          expr: |
            sum(rate(rest_client_requests_total{job="berth", code=~"401|403|429|5..|<error>"}[5m]))
              / sum(rate(rest_client_requests_total{job="berth"}[5m])) > 0.1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The API server refuses or drops {{ $value | humanizePercentage }} of berth's requests.
        - alert: BerthWatchFailing
          expr: sum by (resource) (increase(berth_watch_errors_total{job="berth"}[5m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: berth cannot keep watching {{ $labels.resource }}. The log says why.
        - alert: BerthCacheDrift
          expr: sum by (resource) (increase(berth_cache_drift_total{job="berth"}[1h])) > 0
          labels: {severity: warning}
          annotations:
            summary: berth's watch of {{ $labels.resource }} missed changes, and berth listed them afresh.
