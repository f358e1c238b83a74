# promtool test rules trt-agent.test.yml
#
# Samples are a minute apart. Device a has the fault; any other comes close, and must stay quiet.
rule_files: [trt-agent.rules.yml]
evaluation_interval: 1m

tests:
  - name: Down, a dropped scrape, or another job, is no outage
    interval: 1m
    input_series:
      - series: up{instance="a", job="trt-agent"}
        values: 1 0x20
      - series: up{instance="b", job="trt-agent"}
        values: 1 0 0 1x20
      - series: up{instance="c", job="node"}
        values: 0x20
    alert_rule_test:
      - {eval_time: 5m, alertname: TrtAgentDown, exp_alerts: []}
      - eval_time: 6m
        alertname: TrtAgentDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, job: trt-agent}
            exp_annotations:
              summary: The agent on a doesn't answer.
              runbook: docs/runbook.md#trtagentdown

  - name: Silent, not for a short gap, a daemon that is down, or a target that was removed
    interval: 1m
    input_series:
      - series: up{instance="a", job="trt-agent", via="push"}
        values: "1"
      - series: up{instance="b", job="trt-agent", via="push"}
        values: 1 _x11 1x120
      - series: up{instance="c", job="trt-agent", via="push"}
        values: 0x120
      - series: up{instance="d", job="trt-agent"}
        values: "1"
    alert_rule_test:
      - {eval_time: 14m, alertname: TrtAgentSilent, exp_alerts: []}
      - eval_time: 2h
        alertname: TrtAgentSilent
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, job: trt-agent, via: push}
            exp_annotations:
              summary: a has stopped pushing its metrics.
              runbook: docs/runbook.md#trtagentsilent

  - name: PullFailing, not if a later try succeeds
    interval: 1m
    input_series:
      - series: trt_agent_pull_success{instance="a", model="net"}
        values: 1 0x40
      - series: trt_agent_pull_success{instance="b", model="net"}
        values: 1 0x20 1x20
    alert_rule_test:
      - {eval_time: 30m, alertname: TrtAgentPullFailing, exp_alerts: []}
      - eval_time: 31m
        alertname: TrtAgentPullFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: net}
            exp_annotations:
              summary: a can't pull releases of net.
              runbook: docs/runbook.md#trtagentpullfailing

  - name: BehindChannel, not while it waits a day for its window
    interval: 1m
    input_series:
      - series: trt_agent_release_up_to_date{instance="a", model="net"}
        values: 0x1500
      - series: trt_agent_release_up_to_date{instance="b", model="net"}
        values: 0x1440 1x60
    alert_rule_test:
      - {eval_time: 24h, alertname: TrtAgentBehindChannel, exp_alerts: []}
      - eval_time: 25h
        alertname: TrtAgentBehindChannel
        exp_alerts:
          - exp_labels: {severity: info, instance: a, model: net}
            exp_annotations:
              summary: net on a doesn't run the newest release of its channel.
              runbook: docs/runbook.md#trtagentbehindchannel

  - name: AgreementLow, not at the limit
    interval: 1m
    input_series:
      - series: trt_agent_engine_agreement_ratio{instance="a", model="net", task="detect"}
        values: 1 0.79
      - series: trt_agent_engine_agreement_ratio{instance="b", model="net", task="detect"}
        values: 1 0.95
    alert_rule_test:
      - {eval_time: 0m, alertname: TrtAgentAgreementLow, exp_alerts: []}
      - eval_time: 1m
        alertname: TrtAgentAgreementLow
        exp_alerts:
          - exp_labels: {severity: info, instance: a, model: net, task: detect}
            exp_annotations:
              summary: The engine of net on a keeps only 79% of the answers.
              runbook: docs/runbook.md#trtagentagreementlow

  - name: ModelUnhealthy, it fires at once, and ends with the fault
    interval: 1m
    input_series:
      - series: trt_agent_model_state{instance="a", model="net", state="unhealthy"}
        values: 0 1 0
      - series: trt_agent_model_state{instance="a", model="net", state="healthy"}
        values: 1 0 1
    alert_rule_test:
      - {eval_time: 0m, alertname: TrtAgentModelUnhealthy, exp_alerts: []}
      - eval_time: 1m
        alertname: TrtAgentModelUnhealthy
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, model: net, state: unhealthy}
            exp_annotations:
              summary: net on a is unhealthy.
              runbook: docs/runbook.md#trtagentmodelunhealthy
      - {eval_time: 2m, alertname: TrtAgentModelUnhealthy, exp_alerts: []}

  - name: ModelUnknown, not while any model of that device is being built
    interval: 1m
    input_series:
      - series: trt_agent_model_state{instance="a", model="net", state="unknown"}
        values: 1x20
      - series: trt_agent_build_running{instance="a", model="net"}
        values: 0x20
      - series: trt_agent_model_state{instance="b", model="net", state="unknown"}
        values: 1x20
      - series: trt_agent_build_running{instance="b", model="other"}
        values: 1x20
    alert_rule_test:
      - {eval_time: 14m, alertname: TrtAgentModelUnknown, exp_alerts: []}
      - eval_time: 15m
        alertname: TrtAgentModelUnknown
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: net, state: unknown}
            exp_annotations:
              summary: net on a has not passed a health check recently.
              runbook: docs/runbook.md#trtagentmodelunknown

  - name: BuildFailed, until a build succeeds
    interval: 1m
    input_series:
      - series: trt_agent_build_last_success{instance="a", model="net"}
        values: 1 0x120 1
    alert_rule_test:
      - {eval_time: 0m, alertname: TrtAgentBuildFailed, exp_alerts: []}
      - eval_time: 2h
        alertname: TrtAgentBuildFailed
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: net}
            exp_annotations:
              summary: The last build of net on a failed.
              runbook: docs/runbook.md#trtagentbuildfailed
      - {eval_time: 2h2m, alertname: TrtAgentBuildFailed, exp_alerts: []}

  - name: RolledBack, for an hour, and not for a request or a restart
    interval: 1m
    input_series:
      - series: trt_agent_rollbacks_total{instance="a", model="net", reason="health"}
        values: 0 0 1x70
      - series: trt_agent_rollbacks_total{instance="b", model="net", reason="request"}
        values: 0 0 1x70
      - series: trt_agent_rollbacks_total{instance="c", model="net", reason="delivery"}
        values: 3 3 0x70
    alert_rule_test:
      - {eval_time: 1m, alertname: TrtAgentRolledBack, exp_alerts: []}
      - eval_time: 5m
        alertname: TrtAgentRolledBack
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: net, reason: health}
            exp_annotations:
              summary: net on a was rolled back, for health.
              runbook: docs/runbook.md#trtagentrolledback
      - {eval_time: 65m, alertname: TrtAgentRolledBack, exp_alerts: []}

  - name: ModelHeld, not while a long build waits for its promotion
    interval: 1m
    input_series:
      - series: trt_agent_model_held{instance="a", model="net"}
        values: 1x130
      - series: trt_agent_model_held{instance="b", model="net"}
        values: 1x130
      - series: trt_agent_build_running{instance="b", model="net"}
        values: 1x130
    alert_rule_test:
      - {eval_time: 119m, alertname: TrtAgentModelHeld, exp_alerts: []}
      - eval_time: 2h
        alertname: TrtAgentModelHeld
        exp_alerts:
          - exp_labels: {severity: info, instance: a, model: net}
            exp_annotations:
              summary: net on a is held on an earlier engine.
              runbook: docs/runbook.md#trtagentmodelheld

  - name: ApplicationErrors, a few errors and an idle application are no alarm
    interval: 1m
    input_series:
      - series: trt_agent_application_calls_total{instance="a", model="net", engine="1"}
        values: 0+600x20
      - series: trt_agent_application_errors_total{instance="a", model="net", engine="1"}
        values: 0+150x20
      - series: trt_agent_application_calls_total{instance="b", model="net", engine="1"}
        values: 0+600x20
      - series: trt_agent_application_errors_total{instance="b", model="net", engine="1"}
        values: 0+6x20
      - series: trt_agent_application_calls_total{instance="c", model="net", engine="1"}
        values: 9x20
      - series: trt_agent_application_errors_total{instance="c", model="net", engine="1"}
        values: 9x20
    alert_rule_test:
      - {eval_time: 10m, alertname: TrtAgentApplicationErrors, exp_alerts: []}
      - eval_time: 12m
        alertname: TrtAgentApplicationErrors
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: net}
            exp_annotations:
              summary: 25% of the calls to net on a fail.
              runbook: docs/runbook.md#trtagentapplicationerrors

  - name: ApplicationCannotLoad, it fires between slow retries, and not for one failure
    interval: 1m
    input_series:
      - series: trt_agent_application_failed_loads_total{instance="a", model="net", engine="2", reason="memory"}
        values: 0 1x9 2x9 3x9 4x9
      - series: trt_agent_application_failed_loads_total{instance="b", model="net", engine="2", reason="error"}
        values: 0 1x39
    alert_rule_test:
      - {eval_time: 20m, alertname: TrtAgentApplicationCannotLoad, exp_alerts: []}
      - eval_time: 30m
        alertname: TrtAgentApplicationCannotLoad
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: net, reason: memory}
            exp_annotations:
              summary: The application on a can't load the engine of net.
              runbook: docs/runbook.md#trtagentapplicationcannotload

  - name: EnginesDoNotFit, the models of one device are added up
    interval: 1m
    input_series:
      - series: trt_agent_memory_total_bytes{instance="a"}
        values: 4294967296x15
      - series: trt_agent_engine_memory_bytes{instance="a", model="net"}
        values: 2147483648x15
      - series: trt_agent_engine_memory_bytes{instance="a", model="other"}
        values: 2147483648x15
      - series: trt_agent_memory_total_bytes{instance="b"}
        values: 4294967296x15
      - series: trt_agent_engine_memory_bytes{instance="b", model="net"}
        values: 2147483648x15
    alert_rule_test:
      - {eval_time: 9m, alertname: TrtAgentEnginesDoNotFit, exp_alerts: []}
      - eval_time: 10m
        alertname: TrtAgentEnginesDoNotFit
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The engines on a need 4GiB together, which is too much.
              runbook: docs/runbook.md#trtagentenginesdonotfit

  - name: WorkspaceMismatch, only for that finding
    interval: 1m
    input_series:
      - series: trt_agent_findings_total{instance="a", model="net", code="workspace-mismatch"}
        values: 0 0 1x70
      - series: trt_agent_findings_total{instance="a", model="net", code="tactics-starved"}
        values: 0 0 1x70
    alert_rule_test:
      - {eval_time: 1m, alertname: TrtAgentWorkspaceMismatch, exp_alerts: []}
      - eval_time: 5m
        alertname: TrtAgentWorkspaceMismatch
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: net, code: workspace-mismatch}
            exp_annotations:
              summary: TensorRT didn't keep to the workspace of net on a.
              runbook: docs/runbook.md#trtagentworkspacemismatch
      - {eval_time: 65m, alertname: TrtAgentWorkspaceMismatch, exp_alerts: []}

  - name: LatencyRegressed, not for two slow checks, or a tiny model's noise
    interval: 1m
    input_series:
      - series: trt_agent_engine_latency_seconds{instance="a", model="net"}
        values: 0.01x60
      - series: trt_agent_health_last_latency_seconds{instance="a", model="net"}
        values: 0.02x60
      - series: trt_agent_engine_latency_seconds{instance="b", model="net"}
        values: 0.01x60
      - series: trt_agent_health_last_latency_seconds{instance="b", model="net"}
        values: 0.02x30 0.01x30
      - series: trt_agent_engine_latency_seconds{instance="c", model="net"}
        values: 0.0001x60
      - series: trt_agent_health_last_latency_seconds{instance="c", model="net"}
        values: 0.0005x60
    alert_rule_test:
      - {eval_time: 30m, alertname: TrtAgentLatencyRegressed, exp_alerts: []}
      - eval_time: 35m
        alertname: TrtAgentLatencyRegressed
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: net}
            exp_annotations:
              summary: net on a has slowed to 20ms.
              runbook: docs/runbook.md#trtagentlatencyregressed

  - name: SlowerEngine, for an hour, and not for a little slower or a faster one
    interval: 1m
    input_series:
      - series: trt_agent_engine_latency_seconds{instance="a", model="net"}
        values: 0.01 0.01 0.015x70
      - series: trt_agent_engine_latency_seconds{instance="b", model="net"}
        values: 0.01 0.01 0.012x70
      - series: trt_agent_engine_latency_seconds{instance="c", model="net"}
        values: 0.02 0.02 0.01x70
    alert_rule_test:
      - {eval_time: 1m, alertname: TrtAgentSlowerEngine, exp_alerts: []}
      - eval_time: 5m
        alertname: TrtAgentSlowerEngine
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: net}
            exp_annotations:
              summary: The new engine of net on a is slower than the one before.
              runbook: docs/runbook.md#trtagentslowerengine
      - {eval_time: 65m, alertname: TrtAgentSlowerEngine, exp_alerts: []}

  - name: MemoryLow, not during a build
    interval: 1m
    input_series:
      - series: trt_agent_memory_available_bytes{instance="a"}
        values: 4e8x20
      - series: trt_agent_memory_total_bytes{instance="a"}
        values: 8e9x20
      - series: trt_agent_memory_available_bytes{instance="b"}
        values: 4e8x20
      - series: trt_agent_memory_total_bytes{instance="b"}
        values: 8e9x20
      - series: trt_agent_build_running{instance="b", model="net"}
        values: 1x20
      - series: trt_agent_memory_available_bytes{instance="c"}
        values: 9e8x20
      - series: trt_agent_memory_total_bytes{instance="c"}
        values: 8e9x20
    alert_rule_test:
      - {eval_time: 9m, alertname: TrtAgentMemoryLow, exp_alerts: []}
      - eval_time: 10m
        alertname: TrtAgentMemoryLow
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a has 5% of its memory available.
              runbook: docs/runbook.md#trtagentmemorylow

  - name: DiskLow, under 2 GiB
    interval: 1m
    input_series:
      - series: trt_agent_disk_free_bytes{instance="a"}
        values: 1610612736x20
      - series: trt_agent_disk_free_bytes{instance="b"}
        values: 2147483648x20
    alert_rule_test:
      - {eval_time: 9m, alertname: TrtAgentDiskLow, exp_alerts: []}
      - eval_time: 10m
        alertname: TrtAgentDiskLow
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a has 1.5GiB of disk free.
              runbook: docs/runbook.md#trtagentdisklow

  - name: Hot, once for a device, by its hottest zone
    interval: 1m
    input_series:
      - series: trt_agent_temperature_celsius{instance="a", zone="cpu"}
        values: 92x10
      - series: trt_agent_temperature_celsius{instance="a", zone="gpu"}
        values: 95.5x10
      - series: trt_agent_temperature_celsius{instance="b", zone="gpu"}
        values: 95 95 80x10
    alert_rule_test:
      - {eval_time: 4m, alertname: TrtAgentHot, exp_alerts: []}
      - eval_time: 5m
        alertname: TrtAgentHot
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a is at 95.5 °C.
              runbook: docs/runbook.md#trtagenthot

  - name: ConfigRefused, not if it is mended at once
    interval: 1m
    input_series:
      - series: trt_agent_config_last_reload_successful{instance="a"}
        values: 0x10
      - series: trt_agent_config_last_reload_successful{instance="b"}
        values: 0 0 1x10
    alert_rule_test:
      - {eval_time: 4m, alertname: TrtAgentConfigRefused, exp_alerts: []}
      - eval_time: 5m
        alertname: TrtAgentConfigRefused
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The agent on a refused its config file.
              runbook: docs/runbook.md#trtagentconfigrefused
