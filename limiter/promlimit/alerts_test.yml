# promtool test rules alerts_test.yml
#
# Samples are a minute apart. Each test has series that fire its alert beside
# series that must not, and looks before, during and after.
rule_files:
  - alerts.yml

tests:
  - name: errors add up over hosts, whether or not they are retried
    interval: 1m
    input_series:
      - series: 'hostpace_retries_total{job="sync", host="a", reason="error"}'
        values: 0+360x10 3600x10
      - series: 'hostpace_calls_total{job="sync", host="b", result="error"}'
        values: 0+300x10 3000x10
      - series: 'hostpace_retries_total{job="calm", host="a", reason="error"}'
        values: 0+540x20
      - series: 'hostpace_retries_total{job="calm", host="a", reason="refusal"}'
        values: 0+6000x20
      - series: 'hostpace_calls_total{job="calm", host="a", result="error"}'
        values: 0x20
      - series: 'hostpace_calls_total{job="calm", host="a", result="ok"}'
        values: 0+6000x20
    alert_rule_test:
      - {eval_time: 5m, alertname: HostpaceRunawayRetries, exp_alerts: []}
      - eval_time: 8m
        alertname: HostpaceRunawayRetries
        exp_alerts:
          - exp_labels: {severity: warning, job: sync}
            exp_annotations:
              summary: sync has had over 10 errors a second for 5 minutes.
              runbook_url: https://github.com/hostpace/hostpace/blob/main/docs/runbook.md#hostpacerunawayretries
      - {eval_time: 14m, alertname: HostpaceRunawayRetries, exp_alerts: []}

  - name: a breaker fires through its probes, and not for restarts
    interval: 1m
    input_series:
      - series: 'hostpace_breakers{job="sync", host="dead", state="open"}'
        values: 1 1 1 0 1 1 1 0 0
      - series: 'hostpace_breakers{job="sync", host="dead", state="half-open"}'
        values: 0 0 0 1 0 0 0 0 0
      - series: 'hostpace_breakers{job="sync", host="restarting", state="open"}'
        values: 1 1 1 0 1 1 1 0 0
    alert_rule_test:
      - {eval_time: 4m, alertname: HostpaceBreakerOpen, exp_alerts: []}
      - eval_time: 6m
        alertname: HostpaceBreakerOpen
        exp_alerts:
          - exp_labels: {severity: critical, job: sync, host: dead}
            exp_annotations:
              summary: sync has not got through to dead for 5 minutes.
              runbook_url: https://github.com/hostpace/hostpace/blob/main/docs/runbook.md#hostpacebreakeropen
      - {eval_time: 8m, alertname: HostpaceBreakerOpen, exp_alerts: []}

  - name: one abort fires, even in a new series, and old ones do not
    interval: 1m
    input_series:
      - series: 'hostpace_aborts_total{job="sync", host="known"}'
        values: 0x30 1x30
      - series: 'hostpace_aborts_total{job="sync", host="new"}'
        values: _x31 1x30
      - series: 'hostpace_aborts_total{job="sync", host="long-ago"}'
        values: 7x60
      - series: 'hostpace_aborts_total{job="sync", host="missed-scrapes"}'
        values: 7x5 _x20 7x35
      - series: 'hostpace_aborts_total{job="sync", host="(retired 3)"}'
        values: _x31 9x30
    alert_rule_test:
      - {eval_time: 30m, alertname: HostpaceMaxSleepAborts, exp_alerts: []}
      - eval_time: 32m
        alertname: HostpaceMaxSleepAborts
        exp_alerts:
          - exp_labels: {severity: warning, job: sync, host: known}
            exp_annotations:
              summary: sync gave up calls to known that would have exceeded MaxSleep.
              runbook_url: https://github.com/hostpace/hostpace/blob/main/docs/runbook.md#hostpacemaxsleepaborts
          - exp_labels: {severity: warning, job: sync, host: new}
            exp_annotations:
              summary: sync gave up calls to new that would have exceeded MaxSleep.
              runbook_url: https://github.com/hostpace/hostpace/blob/main/docs/runbook.md#hostpacemaxsleepaborts
      - {eval_time: 50m, alertname: HostpaceMaxSleepAborts, exp_alerts: []}

  - name: refusals fire by their share of attempts
    interval: 1m
    input_series:
      - series: 'hostpace_retries_total{job="sync", host="crowded", reason="refusal"}'
        values: 0+60x20 1200x10
      - series: 'hostpace_calls_total{job="sync", host="crowded", result="refusal"}'
        values: 0+10x20 200x10
      - series: 'hostpace_calls_total{job="sync", host="crowded", result="ok"}'
        values: 0+550x30
      - series: 'hostpace_calls_total{job="sync", host="crowded", result="denied"}'
        values: 0+9000x30
      - series: 'hostpace_retries_total{job="sync", host="learning", reason="refusal"}'
        values: 0+600x30
      - series: 'hostpace_calls_total{job="sync", host="learning", result="refusal"}'
        values: 0x30
      - series: 'hostpace_calls_total{job="sync", host="learning", result="ok"}'
        values: 0+6000x30
    alert_rule_test:
      - {eval_time: 14m, alertname: HostpaceSustainedRefusals, exp_alerts: []}
      - eval_time: 18m
        alertname: HostpaceSustainedRefusals
        exp_alerts:
          - exp_labels: {severity: warning, job: sync, host: crowded}
            exp_annotations:
              summary: crowded has refused over 10% of the attempts of sync for 15 minutes.
              runbook_url: https://github.com/hostpace/hostpace/blob/main/docs/runbook.md#hostpacesustainedrefusals
      - {eval_time: 27m, alertname: HostpaceSustainedRefusals, exp_alerts: []}

  - name: one process without its store fires, and a failover does not
    interval: 1m
    input_series:
      - series: 'hostpace_store_down{job="sync", instance="a"}'
        values: 1x6 0x3
      - series: 'hostpace_store_down{job="sync", instance="b"}'
        values: 0x10
      - series: 'hostpace_store_down{job="failover", instance="a"}'
        values: 0 0 0 0 1 1 1 0 0
    alert_rule_test:
      - {eval_time: 4m, alertname: HostpaceStoreDown, exp_alerts: []}
      - eval_time: 6m
        alertname: HostpaceStoreDown
        exp_alerts:
          - exp_labels: {severity: warning, job: sync}
            exp_annotations:
              summary: sync has been without the store that shares its limits for 5 minutes.
              runbook_url: https://github.com/hostpace/hostpace/blob/main/docs/runbook.md#hostpacestoredown
      - {eval_time: 8m, alertname: HostpaceStoreDown, exp_alerts: []}

  - name: CPU fires only for a pod with a limiter and a limit
    interval: 1m
    input_series:
      - series: 'container_cpu_usage_seconds_total{namespace="prod", pod="hot", container="app"}'
        values: 0+25x20 500x10
      - series: 'kube_pod_container_resource_limits{namespace="prod", pod="hot", container="app", resource="cpu"}'
        values: 0.5x30
      - series: 'hostpace_hosts{namespace="prod", pod="hot"}'
        values: 1x30
      - series: 'container_cpu_usage_seconds_total{namespace="prod", pod="cool", container="app"}'
        values: 0+23x30
      - series: 'kube_pod_container_resource_limits{namespace="prod", pod="cool", container="app", resource="cpu"}'
        values: 0.5x30
      - series: 'hostpace_hosts{namespace="prod", pod="cool"}'
        values: 1x30
      - series: 'container_cpu_usage_seconds_total{namespace="prod", pod="stranger", container="app"}'
        values: 0+25x20 500x10
      - series: 'kube_pod_container_resource_limits{namespace="prod", pod="stranger", container="app", resource="cpu"}'
        values: 0.5x30
      - series: 'container_cpu_usage_seconds_total{namespace="prod", pod="unbounded", container="app"}'
        values: 0+25x20 500x10
      - series: 'hostpace_hosts{namespace="prod", pod="unbounded"}'
        values: 1x30
    alert_rule_test:
      - {eval_time: 9m, alertname: HostpaceCPUNearLimit, exp_alerts: []}
      - eval_time: 18m
        alertname: HostpaceCPUNearLimit
        exp_alerts:
          - exp_labels: {severity: warning, namespace: prod, pod: hot, container: app}
            exp_annotations:
              summary: hot has used over 80% of its CPU limit for 10 minutes.
              runbook_url: https://github.com/hostpace/hostpace/blob/main/docs/runbook.md#hostpacecpunearlimit
      - {eval_time: 27m, alertname: HostpaceCPUNearLimit, exp_alerts: []}

  - name: memory fires only for a pod with a limiter and a limit
    interval: 1m
    input_series:
      - series: 'container_memory_working_set_bytes{namespace="prod", pod="hot", container="app"}'
        values: 810x20 500x10
      - series: 'kube_pod_container_resource_limits{namespace="prod", pod="hot", container="app", resource="memory"}'
        values: 1000x30
      - series: 'hostpace_hosts{namespace="prod", pod="hot"}'
        values: 1x30
      - series: 'container_memory_working_set_bytes{namespace="prod", pod="cool", container="app"}'
        values: 790x30
      - series: 'kube_pod_container_resource_limits{namespace="prod", pod="cool", container="app", resource="memory"}'
        values: 1000x30
      - series: 'hostpace_hosts{namespace="prod", pod="cool"}'
        values: 1x30
      - series: 'container_memory_working_set_bytes{namespace="prod", pod="stranger", container="app"}'
        values: 810x20 500x10
      - series: 'kube_pod_container_resource_limits{namespace="prod", pod="stranger", container="app", resource="memory"}'
        values: 1000x30
      - series: 'container_memory_working_set_bytes{namespace="prod", pod="unbounded", container="app"}'
        values: 810x20 500x10
      - series: 'hostpace_hosts{namespace="prod", pod="unbounded"}'
        values: 1x30
    alert_rule_test:
      - {eval_time: 9m, alertname: HostpaceMemoryNearLimit, exp_alerts: []}
      - eval_time: 18m
        alertname: HostpaceMemoryNearLimit
        exp_alerts:
          - exp_labels: {severity: warning, namespace: prod, pod: hot, container: app}
            exp_annotations:
              summary: hot has used over 80% of its memory limit for 10 minutes.
              runbook_url: https://github.com/hostpace/hostpace/blob/main/docs/runbook.md#hostpacememorynearlimit
      - {eval_time: 27m, alertname: HostpaceMemoryNearLimit, exp_alerts: []}
