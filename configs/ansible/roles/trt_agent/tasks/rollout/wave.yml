# Building is slow and switching is quick. Kept apart, a link that drops during a build leaves the
# device on its old engine, and what to undo is known before it is done.
- name: Build
  block:
    - name: Make a folder for the files
      ansible.builtin.file: {path: "{{ trt_agent_folder }}", state: directory, mode: "0700"}
      ignore_unreachable: true

    - name: Copy the files
      ansible.builtin.copy:
        src: "{{ item.0 }}"
        dest: "{{ trt_agent_folder }}/{{ item.1 }}"
        mode: "0600"
      loop: "{{ trt_agent_files | zip(trt_agent_names) | list }}"
      loop_control: {label: "{{ item.0 | basename }}"}
      register: trt_agent_copied
      ignore_unreachable: true

    # If the link came back, the files of an earlier rollout would be built.
    - name: Make sure that all arrived
      ansible.builtin.fail: {msg: "unreachable: the files could not be copied"}
      when: trt_agent_copied.results | select('unreachable') | list | length > 0

    - ansible.builtin.import_tasks: rollout/client.yml
      vars:
        step: Build or import, and prove the engine
        arguments: >-
          {{ ['deploy', trt_agent_folder ~ '/' ~ trt_agent_names[0],
          '--name', trt_agent_model | string, '--no-promote'] + trt_agent_model_flags }}
        input: "{{ trt_agent_spec | to_json }}\n"
        changes: "{{ trt_agent_answer.action | default('') in ['built', 'imported', 'verified'] }}"

    - name: Note both engines
      ansible.builtin.set_fact:
        trt_agent_old: "{{ trt_agent_answer.active or '' }}"
        trt_agent_new: "{{ trt_agent_answer.engine }}"
  rescue:
    - ansible.builtin.import_tasks: rollout/problem.yml

- name: Halt if a build failed
  ansible.builtin.meta: end_play
  when: trt_agent_troubled | length > 0

- name: Switch
  block:
    # First, because a device may switch and then not be heard from.
    - name: Note whether this changes the device
      ansible.builtin.set_fact:
        trt_agent_switched: "{{ trt_agent_new != trt_agent_old }}"

    - ansible.builtin.import_tasks: rollout/client.yml
      vars:
        step: Make the engine active
        arguments: [promote, "{{ trt_agent_model }}", --engine, "{{ trt_agent_new }}"]
        changes: "{{ trt_agent_answer.changed | default(false) }}"
  rescue:
    - ansible.builtin.import_tasks: rollout/problem.yml

- name: Halt if a switch failed
  ansible.builtin.meta: end_play
  when: trt_agent_troubled | length > 0

- name: Soak
  ansible.builtin.pause: {seconds: "{{ trt_agent_soak_seconds }}"}
  when:
    - trt_agent_soak_seconds | int > 0
    - ansible_play_batch | map('extract', hostvars, 'trt_agent_switched') is any

- name: Look again
  when: trt_agent_switched and trt_agent_soak_seconds | int > 0
  block:
    - ansible.builtin.import_tasks: rollout/client.yml
      vars:
        step: Check that it stayed active and fit
        arguments: [status, "{{ trt_agent_model }}"]
        succeeded: >-
          {{ trt_agent_answer.ready | default(false) and trt_agent_answer.active.id == trt_agent_new }}
        otherwise: engine {{ trt_agent_new }} did not stay active and fit.
  rescue:
    - ansible.builtin.import_tasks: rollout/problem.yml

- name: Halt if an engine didn't last
  ansible.builtin.meta: end_play
  when: trt_agent_troubled | length > 0
