# docs/ansible.md describes each.

# The agent
trt_agent_source: "{{ (role_path ~ '/../../../..') | realpath }}"
trt_agent_version: HEAD
trt_agent_config: {}
trt_agent_packages: [python3-venv, python3-libnvinfer]
trt_agent_wheels: ""

# A rollout. It needs trt_agent_model, and one of the first two.
trt_agent_onnx: ""
trt_agent_package: ""
trt_agent_spec: {}
trt_agent_weights: []
trt_agent_samples: []
trt_agent_soak_seconds: 60
trt_agent_skip_absent: false
trt_agent_staging: /var/cache/trt-agent-rollout

# The client, which runs on the device
trt_agent_command: [/usr/local/bin/trt-agent]
trt_agent_url: >-
  {{ 'https' if trt_agent_config.tls | default(false) else 'http' }}://{{
  trt_agent_config.listen | default('127.0.0.1:9410')
  | regex_replace('^0\.0\.0\.0:', '127.0.0.1:') | replace('[::]', '[::1]') }}
trt_agent_token_file: >-
  {{ trt_agent_config.token_file
  | default(trt_agent_config.state_dir | default('/var/lib/trt-agent') ~ '/token') }}
trt_agent_ca_file: ""
