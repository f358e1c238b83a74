"""Writes specs and engine records so that release 0.1 can still read them.

That release takes a record with an unknown setting or repair for a damaged one. So what it reads
has those left out, and the whole record is stored beside it, where it doesn't look.
"""

from typing import Any

JsonObject = dict[str, Any]

WHOLE = "whole"
"""The key under which a file holds the whole record, or its true fields, if they differ."""

_KEYS = """precision workspace shapes optimization_level tiling_level tf32 strongly_typed
    fp32_layers input_types output_types dla_core gpu_fallback gpu_budget allow multiple_of
    preprocess tolerance max_slowdown sweep_time_limit accept host_budget timeout onnx samples
    plugins calibration_cache weights"""
_PREPROCESS_KEYS = "fit color scale mean std"
_REPAIRS = "instance-norm-rewrite fp32-layers no-tiling static-profiles fp32 weight-streaming"
# It knows more codes, but only these are of any use in `accept`.
_ACCEPTED = """accuracy-loss fp16-overflow nondeterministic-output no-reference shape-incompatible
    interface-changed latency-regression workspace-mismatch weak-reference shapes-left-out"""


def spec_for_first_release(spec: JsonObject, chosen: str | None = None) -> JsonObject:
    """Return a spec or an upload without what that release would refuse.

    `chosen` is the precision that `auto` came to.
    """
    known = {key: value for key, value in spec.items() if key in _KEYS.split()}
    if known.get("precision") == "auto":
        known["precision"] = chosen or "fp16"
    if "preprocess" in known:
        steps = known["preprocess"].items()
        known["preprocess"] = {k: v for k, v in steps if k in _PREPROCESS_KEYS.split()}
    return _keep_only(_keep_only(known, "allow", _REPAIRS), "accept", _ACCEPTED)


def engine_for_first_release(record: JsonObject) -> JsonObject:
    origin, report = record["origin"], record["report"]
    attempts = [_keep_only(attempt, "repairs", _REPAIRS) for attempt in report["attempts"]]
    recipe = report["recipe"] and _keep_only(report["recipe"], "repairs", _REPAIRS)
    spec = spec_for_first_release(origin["spec"], report["precision"])
    known = record | {
        "origin": origin | {"spec": spec},
        "report": report | {"attempts": attempts, "recipe": recipe},
    }
    return record if known == record else known | {WHOLE: record}


def build_for_first_release(record: JsonObject) -> JsonObject:
    if record["action"] != "imported":
        return record
    return record | {"action": "verified", WHOLE: {"action": "imported"}}


def _keep_only(holder: JsonObject, key: str, words: str) -> JsonObject:
    if key not in holder:
        return holder
    return holder | {key: [word for word in holder[key] if word in words.split()]}
