# Rolls a model out in waves, and takes it back if a device fails. See docs/ansible.md.
#
# Ansible abandons a playbook once a whole wave has failed, and a canary is a whole wave. So until
# the last task no device fails in Ansible's sense: it is given a trt_agent_problem instead.

- name: Find the devices that answer
  hosts: trt_agent
  gather_facts: false
  become: true
  tasks:
    - ansible.builtin.import_role: {name: trt_agent, tasks_from: rollout/survey}

- name: Roll out a wave
  vars:
    present: "{{ groups.trt_agent | select('in', groups.trt_agent_present | default([])) | list }}"
    canaries: "{{ present | select('in', groups.canary | default([])) | list }}"
  hosts: "{{ canaries + present | reject('in', canaries) | list }}"
  serial: "{{ trt_agent_waves | default([canaries | length or 1, '10%', '25%']) }}"
  gather_facts: false
  become: true
  tasks:
    - ansible.builtin.import_role: {name: trt_agent, tasks_from: rollout/wave}

- name: Conclude
  hosts: trt_agent
  gather_facts: false
  become: true
  tasks:
    - ansible.builtin.import_role: {name: trt_agent, tasks_from: rollout/conclude}
