# After a change, run `sudo systemctl reload trt-agent`. If it names a new unit or a folder to
# write to, or changes `listen`, `tls`, `state_dir`, `device_root` or `application_group`, run
# `sudo /opt/trt-agent/current/source/scripts/install`.
listen: 127.0.0.1:9410
state_dir: /var/lib/trt-agent

# Lets the daemon drop the page cache and compact memory when a build runs short.
# reclaim_unit: trt-agent-reclaim.service

# Models can also arrive by `trt-agent deploy`.
# models:
#   detector:
#     onnx: /srv/models/detector.onnx
#     precision: fp16
