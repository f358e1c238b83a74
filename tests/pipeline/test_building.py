"""Builds with real workers: the real TensorRT-RTX builder, and the double of a Jetson's."""

import json
import re
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.support import models
from tests.support.running import assert_verified, batches, codes, finding, results
from trt_agent import pipeline
from trt_agent.spec.sizes import MiB

ROWS = batches("x", "256")
LARGE_IMAGES = batches("x", "3x256x256", 1, 2, 4)


def workspaces(report):
    return [attempt.workspace.applied_bytes // MiB for attempt in report.attempts]


def recorded(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.rtx
@pytest.mark.parametrize("as_10_3", [False, True])
def test_a_real_engine_and_the_audit_of_its_real_log(rtx, as_10_3):
    bench = rtx.double("shim", as_10_3=as_10_3)
    external = {"save_as_external_data": True, "location": "weights"} if as_10_3 else {}
    path = models.save(models.classifier(), bench.folder / "m.onnx", **external)
    outcome = bench.outcome(
        path, precision="fp16", workspace="512MiB", shapes=batches("x", "3x16x16"), verify=False
    )

    report = outcome.report
    assert (report.status, report.findings) == ("unverified", ())
    assert outcome.engine.read_bytes()[1:4] == b"trt"
    assert report.workspace.requested_bytes == report.workspace.effective_bytes == 512 * MiB
    (logged,) = re.findall(r"Max Scratch Memory: (\d+)", "\n".join(bench.log))
    assert report.attempts[0].workspace.scratch_bytes == int(logged) > 0
    assert [name for name, result in results(report).items() if result != "skipped"] == [
        "workspace",
        "log",
    ]
    assert (report.memory.gpu_peak_bytes, report.latency.p50_seconds) == (None, None)


@pytest.mark.rtx
def test_a_derived_workspace_that_is_too_small_is_retried_and_remembered(rtx):
    keys = {"shapes": LARGE_IMAGES, "gpu_budget": "64MiB", "verify": False}
    first = rtx.outcome(models.classifier(size=256), **keys)

    assert first.report.status == "unverified"
    assert workspaces(first.report) == [16, 64]
    assert first.report.attempts[0].findings[0].code == "workspace-too-small"
    known = pipeline.Known(earlier=first.report, timing_cache=lambda _: first.timing_cache)
    again = rtx.build(rtx.folder / "model.onnx", known=known, **keys)
    assert (workspaces(again), again.findings) == ([64], ())


@pytest.mark.rtx
def test_a_workspace_that_the_user_set_is_a_ceiling(rtx):
    report = rtx.build(
        models.classifier(size=256), shapes=LARGE_IMAGES, workspace="1MiB", verify=False
    )
    assert (codes(report, "error"), workspaces(report)) == (["workspace-too-small"], [1])


def test_a_bad_timing_cache_is_discarded_and_its_successor_is_used(classic, tmp_path):
    bench, cache = classic(record=str(tmp_path / "seen")), tmp_path / "cache"
    cache.write_bytes(b"not a timing cache")
    for expected in (["timing-cache-invalid"], []):
        known = pipeline.Known(timing_cache=lambda _: cache)
        outcome = bench.outcome(models.relu(), shapes=ROWS, known=known, verify=False)
        assert (outcome.report.status, codes(outcome.report)) == ("unverified", expected)
        outcome.timing_cache.replace(cache)
    assert [seen["cached"] for seen in recorded(tmp_path / "seen")] == [False, True]


@pytest.mark.rtx
def test_a_real_build_is_stopped_close_to_its_host_budget(rtx):
    report = rtx.build(models.heavy(32), host_budget="250MiB", optimization_level=0, verify=False)

    assert codes(report, "error") == ["host-budget-exceeded"]
    assert 250 * MiB < report.memory.host_peak_bytes <= 314 * MiB
    assert report.memory.timeline[-1].phase == "build"


@pytest.mark.rtx
def test_an_operator_that_tensorrt_lacks_is_named(rtx):
    report = rtx.build(models.make("g (float[3, 3] x) => (float y) { y = Det(x) }"), verify=False)
    assert (codes(report), len(report.attempts)) == (["unsupported-op"], 1)
    assert "Det" in report.findings[0].message + report.findings[0].evidence[0]


@pytest.mark.gpu
def test_int8_from_a_quantised_model(rtx):
    model = models.make(
        """g (float[8, 32] x) => (float[8, 32] y) {
            q = QuantizeLinear(x, scale, zero)
            a = DequantizeLinear(q, scale, zero)
            b = DequantizeLinear(w, scale, zero)
            y = MatMul(a, b)
        }""",
        scale=models.f32(0.01),
        zero=np.int8(0),
        w=np.random.RandomState(0).randint(-99, 99, (32, 32), np.int8),
    )
    report = rtx.build(model, precision="int8")
    assert_verified(report, "weak-reference")
    assert "With no samples" in finding(report, "weak-reference").message


def test_a_builder_that_is_refused_from_several_threads_goes_on(classic):
    report = classic().build(models.relu(), shapes=ROWS, gpu_budget="6MiB")

    assert_verified(report, "tactics-starved")
    build = report.memory.build
    assert build.budget_refusals >= 24
    assert (build.allocations + build.budget_refusals, build.device_failures) == (65, 0)
    assert MiB < build.peak_bytes <= 6 * MiB
    assert f"6 MiB refused the builder {build.budget_refusals} times" in report.findings[0].message


def test_out_of_memory_is_retried_leaner_and_the_cut_is_reported(classic):
    reclaims = []
    bench = classic(device_mib=200, greedy=1)
    job = bench.job(reclaim=lambda: reclaims.append(1))
    report = bench.build(
        models.relu(), shapes=ROWS, workspace="200MiB", gpu_budget="1GiB", job=job, verify=False
    )

    assert (report.status, workspaces(report)) == ("unverified", [200, 200, 50])
    assert report.attempts[0].findings[0].code == "gpu-out-of-memory"
    assert "the build used 50 MiB" in finding(report, "workspace-reduced").message
    assert len(reclaims) == 4  # asked for by the allocator's hook, and again before each retry


def test_a_shortage_in_the_gate_is_tried_again_without_building_again(classic):
    bench = classic(device_mib=36)  # enough for its builder, and not for two buffers of 20
    job = bench.job(reclaim=lambda: classic(device_mib=64))
    report = bench.build(models.relu(), shapes={"x": "20480x256"}, job=job)

    assert (report.status, len(report.attempts)) == ("verified", 1)
    assert any("cudaMalloc of 20" in line for line in bench.log)


def test_an_engine_over_its_budget_gives_both_numbers(classic):
    shapes = batches("x", "256", 1, 1, 8192)
    report = classic().build(models.relu(), shapes=shapes, gpu_budget="12MiB")

    assert codes(report, "error") == ["gpu-budget-exceeded"]
    assert re.search(r"at least 16\.\d+ MiB .* budget is 12 MiB", report.findings[0].message)
    assert results(report)["shapes"] == "skipped"


def test_int8_dla_and_the_other_jetson_settings_reach_the_builder(classic, tmp_path):
    (tmp_path / "scales").write_text("TRT-100300-EntropyCalibration2\nx: 3c010a14\n")
    bench = classic(
        record=str(tmp_path / "seen"), integrated=1, dla_cores=2, needs_workspace_mib=37
    )
    keys = {
        "precision": "int8",
        "calibration_cache": tmp_path / "scales",
        "dla_core": 1,
        "tf32": False,
    }
    report = bench.build(
        models.relu(), shapes=ROWS, optimization_level=1, gpu_budget="100MiB", verify=False, **keys
    )

    assert (report.status, workspaces(report)) == ("unverified", [16, 37])
    seen = recorded(tmp_path / "seen")[-1]
    assert seen["flags"] == ["FP16", "GPU_FALLBACK", "INT8"]
    assert seen["pools"] == {
        "WORKSPACE": 37 * MiB,
        "TACTIC_DRAM": report.memory.budgets.tactic_dram_bytes,
    }
    assert (seen["level"], seen["dla_core"], seen["calibration"][:3]) == (1, 1, "TRT")
    assert (seen["nice"] >= 10, seen["oom_score_adj"]) == (True, 1000)


@pytest.mark.parametrize(
    ("faults", "code", "attempts"),
    [
        ({"builder": "SIGSEGV"}, "worker-crashed", 1),
        ({"builder": "SIGABRT"}, "worker-crashed", 1),
        ({"builder": "unsupported"}, "unsupported-sm", 1),
        ({"sm": (6, 2)}, "unsupported-sm", 0),
        ({"stuck_workspace": 512, "scratch": 0}, "workspace-mismatch", 1),
    ],
)
def test_a_builders_fault_becomes_a_finding(classic, faults, code, attempts):
    outcome = classic(**faults).outcome(models.relu(), shapes=ROWS)
    assert (outcome.report.findings[0].code, len(outcome.report.attempts)) == (code, attempts)
    assert (outcome.engine, outcome.report.engine) == (None, None)


def test_a_killed_builder_is_reported_as_out_of_memory(classic):
    report = classic(builder="SIGKILL").build(
        models.relu(), shapes=ROWS, workspace="16MiB", optimization_level=0
    )
    assert (codes(report, "error"), len(report.attempts)) == (["oom-killed"], 2)


def test_errors_in_a_build_that_gave_a_plan_are_a_warning_and_a_silent_log_skips_the_audit(classic):
    report = classic(logs_errors=True, silent=True).build(models.relu(), shapes=ROWS)
    assert_verified(report, "built-with-errors")
    assert finding(report, "built-with-errors").evidence[0].endswith("(x3)")
    assert results(report)["workspace"] == "skipped"


def test_a_hang_ends_at_the_deadline(classic):
    assert codes(classic(builder="hangs").build(models.relu(), shapes=ROWS, timeout="3s")) == [
        "timeout"
    ]


def test_a_cancelled_job_leaves_no_worker(classic, tmp_path):
    bench, cancel = classic(builder="hangs", record=str(tmp_path / "seen")), threading.Event()
    job = bench.job(
        cancel=cancel, on_memory=lambda _: (tmp_path / "seen").exists() and cancel.set()
    )

    assert codes(bench.build(models.relu(), shapes=ROWS, job=job)) == ["cancelled"]
    assert not Path(f"/proc/{recorded(tmp_path / 'seen')[0]['pid']}").exists()


def test_references_are_computed_once_and_serve_health_checks_and_rebuilds(cpu):
    built = cpu.outcome(models.relu(), shapes=batches("x", "256", high=32))
    spec = cpu.spec(cpu.folder / "model.onnx", shapes=batches("x", "256", high=32))
    known = pipeline.Known(earlier=built.report, references=built.references)

    def phases(report):
        return {sample.phase for sample in report.memory.timeline}

    assert len(list(built.references.glob("*.npz"))) == 2  # one row and two, for 32 batch sizes
    assert all(shape.compared for shape in built.report.shapes)
    checked = pipeline.health(built.engine, spec, cpu.job(), known)
    assert (checked.report.status, phases(checked.report)) == ("verified", {"verify"})
    assert [shape.compared for shape in checked.report.shapes] == [True] * 3
    assert len(checked.latencies) == checked.report.latency.runs
    assert "reference" not in phases(pipeline.build(spec, cpu.job(), known).report)


def test_a_reference_that_is_stopped_says_nothing_about_the_model(cpu):
    model = models.make(
        """g (float[n, 8] x) => (float[8] y) {
            a = Expand(x, many)
            b = Exp(a)
            y = ReduceMax<axes = [0, 1], keepdims = 0>(b)
        }""",
        many=models.i64(5000, 1, 1),
    )
    report = cpu.build(model, shapes={"x": "1x8,1x8,9000x8"}, host_budget="200MiB")

    assert codes(report, "error") == ["host-budget-exceeded"]
    assert "reference step was stopped" in finding(report, "weak-reference").evidence[0]
    assert not {"shape-incompatible", "shape-crash"} & set(codes(report))


def test_a_failed_build_cites_its_own_log_after_trying_without_derived_limits(classic, tmp_path):
    bench = classic(needs_workspace_mib=37, record=str(tmp_path / "seen"))
    report = bench.build(models.relu(), shapes=ROWS, workspace="16MiB")

    assert (codes(report, "error"), workspaces(report)) == (["workspace-too-small"], [16, 16])
    assert ["TACTIC_DRAM" in each["pools"] for each in recorded(tmp_path / "seen")] == [True, False]
    cited = dict(re.findall(r"^line (\d+): (.*)", "\n".join(report.findings[0].evidence), re.M))
    assert [bench.log[int(number) - 1] for number in cited] == list(cited.values())
    assert any("[V]" in line for line in cited.values())
    assert report.findings[0].fix == "Raise `workspace`, or lower the max of `shapes`."
