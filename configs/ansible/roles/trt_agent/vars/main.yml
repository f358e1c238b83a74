# Where scripts/install keeps things.
trt_agent_config_file: /etc/trt-agent/config.yaml
trt_agent_installed: /opt/trt-agent/current/source
trt_agent_wheel_cache: /var/cache/trt-agent-wheels

# `copy` would look for a relative path in the role, and not where the playbook was started.
trt_agent_here: "{{ '.' | realpath }}"
trt_agent_extras: "{{ [] if trt_agent_package else trt_agent_weights + trt_agent_samples }}"
trt_agent_files: >-
  {{ [trt_agent_here]
  | product(([trt_agent_package or trt_agent_onnx] + trt_agent_extras) | map('expanduser'))
  | map('path_join') | list }}
trt_agent_names: >-
  {{ ['model.trtpkg' if trt_agent_package else 'model.onnx']
  + trt_agent_extras | map('basename') | list }}
trt_agent_folder: "{{ trt_agent_staging }}/{{ trt_agent_model }}"

# A package brings its own settings and samples.
trt_agent_model_flags: >-
  {{ [] if trt_agent_package else ['--spec', '/dev/stdin'] + ['--sample=' ~ trt_agent_folder]
  | product(trt_agent_samples | map('basename')) | map('join', '/') | list }}

# What the client last printed. If it never ran, that isn't JSON.
trt_agent_answer: >-
  {{ trt_agent_reply.stdout | from_json if trt_agent_reply.stdout | default('') is match('[{]') else {} }}

# Those of this wave. It costs a pass over them all, so it is asked once and not for each device.
trt_agent_troubled: >-
  {{ ansible_play_batch | map('extract', hostvars) | selectattr('trt_agent_problem', 'defined')
  | map(attribute='inventory_hostname') | list }}
