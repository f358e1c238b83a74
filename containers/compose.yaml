# trt-agent as a sidecar of your application. See docs/containers.md.
#
#   APP_IMAGE=camera:1.4 docker compose -f containers/compose.yaml up --build --detach
name: trt-agent

services:
  agent:
    build:
      context: ..
      dockerfile: containers/Containerfile
      args:
        APP_IMAGE: ${APP_IMAGE:?set APP_IMAGE to the image of your application}
        PYTHON: ${APP_PYTHON:-python3}
        PIP_OPTIONS: ${PIP_OPTIONS:-}
    runtime: nvidia
    environment: &gpu
      NVIDIA_VISIBLE_DEVICES: all
      NVIDIA_DRIVER_CAPABILITIES: all
    # The daemon listens on the host's 127.0.0.1:9410.
    network_mode: host
    volumes:
      # One mount, because the store makes hard links between its folders.
      - ${STATE_DIR:-/var/lib/trt-agent}:/var/lib/trt-agent
      - ./config.yaml:/etc/trt-agent/config.yaml:ro
      # So that `doctor` can compare the image with the host.
      - /etc/nv_tegra_release:/etc/nv_tegra_release:ro
    # The application_group of config.yaml.
    group_add: ["9410"]
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    # A build is planned to fit in this, and is stopped before the kernel would kill it.
    mem_limit: ${AGENT_MEMORY:-4g}
    # A builder that aborts would dump gigabytes onto the board's flash.
    ulimits: {core: 1}
    # The image's own check is the application's.
    healthcheck: {disable: true}
    stop_grace_period: 60s
    restart: unless-stopped

  application:
    image: ${APP_IMAGE}
    runtime: nvidia
    environment: *gpu
    volumes:
      # Only these two folders, so that the application can't read the token. A socket can be used
      # through a read-only mount.
      - ${STATE_DIR:-/var/lib/trt-agent}/active:/var/lib/trt-agent/active:ro
      - ${STATE_DIR:-/var/lib/trt-agent}/traffic:/var/lib/trt-agent/traffic:ro
    group_add: ["9410"]
    depends_on: [agent]
    restart: unless-stopped
