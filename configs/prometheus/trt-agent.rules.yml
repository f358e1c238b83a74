# docs/runbook.md has an entry for each alert, and trt-agent.test.yml a case.
groups:
  - name: trt-agent
    rules:
      - alert: TrtAgentDown
        expr: up{job="trt-agent"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The agent on {{ $labels.instance }} doesn't answer."
          runbook: docs/runbook.md#trtagentdown

      # A board that pushes can't report its own absence. This ends a week after its last sample.
      - alert: TrtAgentSilent
        expr: |
          present_over_time(up{job="trt-agent", via="push"}[7d])
          unless on (job, instance) up{job="trt-agent"}
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has stopped pushing its metrics."
          runbook: docs/runbook.md#trtagentsilent

      # No wait: this is the daemon's verdict on the file that the application loads.
      - alert: TrtAgentModelUnhealthy
        expr: trt_agent_model_state{state="unhealthy"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} is unhealthy."
          runbook: docs/runbook.md#trtagentmodelunhealthy

      # No health check runs during a build.
      - alert: TrtAgentModelUnknown
        expr: |
          trt_agent_model_state{state="unknown"} == 1
          unless on (job, instance) trt_agent_build_running == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} has not passed a health check recently."
          runbook: docs/runbook.md#trtagentmodelunknown

      - alert: TrtAgentBuildFailed
        expr: trt_agent_build_last_success == 0
        labels: {severity: warning}
        annotations:
          summary: "The last build of {{ $labels.model }} on {{ $labels.instance }} failed."
          runbook: docs/runbook.md#trtagentbuildfailed

      # Long enough for several more tries.
      - alert: TrtAgentPullFailing
        expr: trt_agent_pull_success == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} can't pull releases of {{ $labels.model }}."
          runbook: docs/runbook.md#trtagentpullfailing

      # Longer than a day, because a board may download only in its pull.window.
      - alert: TrtAgentBehindChannel
        expr: trt_agent_release_up_to_date == 0
        for: 25h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} doesn't run the newest release of its channel."
          runbook: docs/runbook.md#trtagentbehindchannel

      # A rollback on request is left out, because the operator knows about it.
      - alert: TrtAgentRolledBack
        expr: increase(trt_agent_rollbacks_total{reason!="request"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} was rolled back, for {{ $labels.reason }}."
          runbook: docs/runbook.md#trtagentrolledback

      # A hold is on disk, so this also tells of a rollback that no scrape saw.
      - alert: TrtAgentModelHeld
        expr: |
          trt_agent_model_held == 1
          unless on (job, instance) trt_agent_build_running == 1
        for: 2h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} is held on an earlier engine."
          runbook: docs/runbook.md#trtagentmodelheld

      # With rollback_if, a new engine is rolled back long before this fires.
      - alert: TrtAgentApplicationErrors
        expr: |
          sum without (engine) (rate(trt_agent_application_errors_total[5m]))
          / sum without (engine) (rate(trt_agent_application_calls_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.model }} on {{ $labels.instance }} fail."
          runbook: docs/runbook.md#trtagentapplicationerrors

      # The client tries again at least every 10 minutes. One failure leaves the window too soon to fire.
      - alert: TrtAgentApplicationCannotLoad
        expr: sum without (engine) (increase(trt_agent_application_failed_loads_total[15m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "The application on {{ $labels.instance }} can't load the engine of {{ $labels.model }}."
          runbook: docs/runbook.md#trtagentapplicationcannotload

      # The same limit as the finding engines-do-not-fit.
      - alert: TrtAgentEnginesDoNotFit
        expr: sum without (model) (trt_agent_engine_memory_bytes) > 0.9 * trt_agent_memory_total_bytes
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The engines on {{ $labels.instance }} need {{ $value | humanize1024 }}B together, which is too much."
          runbook: docs/runbook.md#trtagentenginesdonotfit

      # This doesn't compare the two workspace gauges, because a retry may lower the limit on purpose.
      - alert: TrtAgentWorkspaceMismatch
        expr: increase(trt_agent_findings_total{code="workspace-mismatch"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "TensorRT didn't keep to the workspace of {{ $labels.model }} on {{ $labels.instance }}."
          runbook: docs/runbook.md#trtagentworkspacemismatch

      # Longer than two checks at the default interval. A millisecond is a busy board's noise.
      - alert: TrtAgentLatencyRegressed
        expr: |
          trt_agent_health_last_latency_seconds
          > 1.5 * trt_agent_engine_latency_seconds + 0.001
        for: 35m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} has slowed to {{ $value | humanizeDuration }}."
          runbook: docs/runbook.md#trtagentlatencyregressed

      # Not the latency-regression finding, which one slow health check also gives.
      - alert: TrtAgentSlowerEngine
        expr: |
          trt_agent_engine_latency_seconds
          > 1.2 * min_over_time(trt_agent_engine_latency_seconds[1h]) + 0.001
        labels: {severity: warning}
        annotations:
          summary: "The new engine of {{ $labels.model }} on {{ $labels.instance }} is slower than the one before."
          runbook: docs/runbook.md#trtagentslowerengine

      # The default min_agreement. With few samples, an engine below it passes with a warning.
      - alert: TrtAgentAgreementLow
        expr: trt_agent_engine_agreement_ratio < 0.95
        labels: {severity: info}
        annotations:
          summary: "The engine of {{ $labels.model }} on {{ $labels.instance }} keeps only {{ $value | humanizePercentage }} of the answers."
          runbook: docs/runbook.md#trtagentagreementlow

      # A build is expected to use most of the memory.
      - alert: TrtAgentMemoryLow
        expr: |
          trt_agent_memory_available_bytes / trt_agent_memory_total_bytes < 0.1
          unless on (job, instance) trt_agent_build_running == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its memory available."
          runbook: docs/runbook.md#trtagentmemorylow

      # At half of this the daemon starts to remove spare engines.
      - alert: TrtAgentDiskLow
        expr: trt_agent_disk_free_bytes < 2 * 2^30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanize1024 }}B of disk free."
          runbook: docs/runbook.md#trtagentdisklow

      - alert: TrtAgentHot
        expr: max without (zone) (trt_agent_temperature_celsius) > 90
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at {{ $value | humanize }} °C."
          runbook: docs/runbook.md#trtagenthot

      - alert: TrtAgentConfigRefused
        expr: trt_agent_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} refused its config file."
          runbook: docs/runbook.md#trtagentconfigrefused
