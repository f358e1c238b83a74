# The sidecar's config. After a change, run `docker compose restart agent`.

# Any number that no other group has. compose.yaml adds both containers to this group.
application_group: 9410

models:
  detector:
    rollback_if: {error_rate: 0.02, over: 5m, min_calls: 100}
