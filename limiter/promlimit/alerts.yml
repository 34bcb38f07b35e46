# Alert rules for a process that exports promlimit's metrics.
# docs/runbook.md has a section for each, and alerts_test.yml tests them.
groups:
  - name: hostpace
    rules:
      - alert: HostpaceRunawayRetries
        # Every failed attempt is either retried or the end of its call.
        expr: |
          sum by (namespace, job) (rate(hostpace_retries_total{reason="error"}[2m]))
          + sum by (namespace, job) (rate(hostpace_calls_total{result="error"}[2m]))
          > 10
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.job }} has had over 10 errors a second for 5 minutes.'
          runbook_url: https://github.com/hostpace/hostpace/blob/main/docs/runbook.md#hostpacerunawayretries

      - alert: HostpaceBreakerOpen
        # Summing over the states keeps a probe from resetting the wait.
        expr: sum by (namespace, job, host) (hostpace_breakers) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.job }} has not got through to {{ $labels.host }} for 5 minutes.'
          runbook_url: https://github.com/hostpace/hostpace/blob/main/docs/runbook.md#hostpacebreakeropen

      - alert: HostpaceMaxSleepAborts
        # increase() misses an abort that came before its series was first scraped.
        # The second half catches those, in all but the series of old counts.
        expr: |
          sum by (namespace, job, host) (
            increase(hostpace_aborts_total[15m]) > 0
            or
            (hostpace_aborts_total{host!~"\\(retired .*"} > 0 unless last_over_time(hostpace_aborts_total[1h] offset 15m))
          )
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.job }} gave up calls to {{ $labels.host }} that would have exceeded MaxSleep.'
          runbook_url: https://github.com/hostpace/hostpace/blob/main/docs/runbook.md#hostpacemaxsleepaborts

      - record: host:hostpace_refusals:rate5m
        expr: |
          sum by (namespace, job, host) (rate(hostpace_retries_total{reason="refusal"}[5m]))
          + sum by (namespace, job, host) (rate(hostpace_calls_total{result="refusal"}[5m]))

      - alert: HostpaceSustainedRefusals
        # Following a hidden limit takes a few refusals in a hundred attempts.
        expr: |
          host:hostpace_refusals:rate5m / (
            sum by (namespace, job, host) (rate(hostpace_retries_total[5m]))
            + sum by (namespace, job, host) (rate(hostpace_calls_total{result=~"ok|error|refusal"}[5m]))
          ) > 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.host }} has refused over 10% of the attempts of {{ $labels.job }} for 15 minutes.'
          runbook_url: https://github.com/hostpace/hostpace/blob/main/docs/runbook.md#hostpacesustainedrefusals

      - alert: HostpaceStoreDown
        expr: max by (namespace, job) (hostpace_store_down) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.job }} has been without the store that shares its limits for 5 minutes.'
          runbook_url: https://github.com/hostpace/hostpace/blob/main/docs/runbook.md#hostpacestoredown

  # These need the kubelet's cAdvisor metrics and kube-state-metrics, and the
  # labels namespace and pod on the limiter's own.
  - name: hostpace-resources
    rules:
      - alert: HostpaceCPUNearLimit
        expr: |
          max by (namespace, pod, container) (rate(container_cpu_usage_seconds_total{container!=""}[5m]))
          / max by (namespace, pod, container) (kube_pod_container_resource_limits{resource="cpu"} > 0)
          > 0.8
          and on (namespace, pod) hostpace_hosts
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.pod }} has used over 80% of its CPU limit for 10 minutes.'
          runbook_url: https://github.com/hostpace/hostpace/blob/main/docs/runbook.md#hostpacecpunearlimit

      - alert: HostpaceMemoryNearLimit
        expr: |
          max by (namespace, pod, container) (container_memory_working_set_bytes{container!=""})
          / max by (namespace, pod, container) (kube_pod_container_resource_limits{resource="memory"} > 0)
          > 0.8
          and on (namespace, pod) hostpace_hosts
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.pod }} has used over 80% of its memory limit for 10 minutes.'
          runbook_url: https://github.com/hostpace/hostpace/blob/main/docs/runbook.md#hostpacememorynearlimit
