# Installs or upgrades the agent, and applies its config. See docs/ansible.md.
- name: Install trt-agent
  hosts: trt_agent
  serial: "{{ trt_agent_waves | default([1, '10%', '25%']) }}"
  max_fail_percentage: 0
  gather_facts: false
  become: true
  roles: [trt_agent]
