"""The text of /metrics must read as prometheus-client's own would."""

from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.parser import text_string_to_metric_families

from trt_agent.daemon.model_metrics import PREFIX, ModelFamily

MODELS = st.sampled_from(["net", "net2", "a.b-c"])
LABELS = st.text('ab"\\\n{},= é', max_size=4)
AMOUNTS = st.floats(0, 1e18)
STEPS = st.tuples(st.sampled_from(["count", "observe", "remove"]), MODELS, LABELS, AMOUNTS)


def parsed(text):
    return list(text_string_to_metric_families(text))


@given(st.lists(STEPS, max_size=12))
def test_a_family_s_text_follows_every_change(steps):
    disable_created_metrics()
    counter = ModelFamily(Counter, "things", "Things.", "code")
    histogram = ModelFamily(Histogram, "seconds", "Times.", buckets=(0.5, 10))
    registry = CollectorRegistry()
    plain_counter = Counter("things", "Things.", ("model", "code"), PREFIX, registry=registry)
    plain_histogram = Histogram(
        "seconds", "Times.", ("model",), PREFIX, registry=registry, buckets=(0.5, 10)
    )
    for verb, model, label, amount in steps:
        if verb == "count":
            with counter.changing(model, label) as series:
                series.inc(amount)
            plain_counter.labels(model, label).inc(amount)
        elif verb == "observe":
            with histogram.changing(model) as series:
                series.observe(amount)
            plain_histogram.labels(model).observe(amount)
        else:
            counter.remove(model)
            histogram.remove(model)
            plain_counter.remove_by_labels({"model": model})
            plain_histogram.remove_by_labels({"model": model})
        assert parsed(counter.text() + histogram.text()) == parsed(
            generate_latest(registry).decode()
        )
