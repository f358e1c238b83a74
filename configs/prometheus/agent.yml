# Prometheus in agent mode, on a board that nobody can reach. It pushes the daemon's metrics out.
# Set the URL, and run it with prometheus-agent.service. See docs/fleet.md.
global:
  scrape_interval: 30s
  external_labels:
    host: ${HOSTNAME}

scrape_configs:
  # The alerts and the dashboards know the job by this name.
  - job_name: trt-agent
    static_configs:
      - targets: ["127.0.0.1:9410"]
        labels: {via: push}  # TrtAgentSilent watches the boards that have this label.

remote_write:
  - url: https://prometheus.example/api/v1/write
    # basic_auth: {username: board, password_file: /etc/prometheus/password}
    # tls_config: {ca_file: /etc/prometheus/ca.crt}
    # proxy_url: http://proxy.example:3128
    write_relabel_configs:  # Without these, every board would be the instance 127.0.0.1:9410.
      - {source_labels: [host], target_label: instance}
      - {action: labeldrop, regex: host}
    queue_config: {max_shards: 1, max_backoff: 1m}
