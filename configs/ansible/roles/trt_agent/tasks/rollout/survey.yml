- name: Check what was asked
  any_errors_fatal: true
  block:
    - name: Check the variables
      ansible.builtin.assert:
        that:
          - not ansible_check_mode
          - trt_agent_model | default('') | string is match('[A-Za-z0-9][A-Za-z0-9_.-]*$')
          - '[trt_agent_onnx, trt_agent_package] | select | list | length == 1'
          - trt_agent_spec is mapping
          - trt_agent_soak_seconds | string is match('[0-9]+$')
        fail_msg: >-
          A rollout needs a name in trt_agent_model and a file in trt_agent_onnx or in
          trt_agent_package, but not in both. trt_agent_spec is a mapping and
          trt_agent_soak_seconds a whole number. There is no check mode.
        quiet: true

    - name: Check the files
      ansible.builtin.assert:
        that: not missing and trt_agent_names | unique | length == trt_agent_names | length
        fail_msg: >-
          {{ 'No such file: ' ~ missing | join(', ') if missing
          else 'Two of these have one name, so rename one: ' ~ trt_agent_names | join(', ') }}
        quiet: true
      vars:
        missing: "{{ trt_agent_files | reject('file') | list }}"

- name: Ask each daemon
  block:
    - ansible.builtin.import_tasks: rollout/client.yml
      vars:
        step: Ask for its models
        arguments: [status]
        # An unhealthy model is no obstacle: this may be its cure.
        succeeded: "{{ 'models' in trt_agent_answer }}"

    - name: Count it in
      ansible.builtin.group_by: {key: trt_agent_present}
      changed_when: false
  rescue:
    - name: Count it out
      ansible.builtin.set_fact:
        trt_agent_absence: "{{ ansible_failed_result.msg | default('it failed') }}"

- name: Stop before anything is changed
  ansible.builtin.fail:
    msg: >-
      Nothing was changed, because {{ inventory_hostname }} is absent.
      Mend it, or leave it out with -e trt_agent_skip_absent=true.
  when:
    - trt_agent_absence is defined
    - not trt_agent_skip_absent | bool or 'trt_agent_present' not in groups
  any_errors_fatal: true
