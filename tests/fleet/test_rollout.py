"""Real Ansible against real daemons. What doesn't fit in CI's time is marked slow."""

import numpy as np
import pytest

from tests.daemon.daemon import save_model, sha256
from tests.fleet.ansible import needs_ansible
from tests.release.site import Key

pytestmark = needs_ansible


def built_from(fleet, model):
    digest = sha256((fleet.folder / f"{model}.onnx").read_bytes())
    return {name for name, e in fleet.engines().items() if e and e["onnx_sha256"] == digest}


def stock(fleet, *names):
    for name in names:
        build = fleet.daemons[name].deploy((fleet.folder / "old.onnx").read_bytes())
        assert build["state"] == "succeeded"


def after(host, verb, action):
    """Have a shell do something on the device, as that command of the client ends."""
    script = f'"$@"; status=$?; case "$*" in *" {verb} "*) {action}\nesac; exit $status'
    host["trt_agent_command"] = ["sh", "-c", script, "sh", *host["trt_agent_command"]]


@pytest.mark.parametrize("names", ["bce", pytest.param("abcde", marks=pytest.mark.slow)])
def test_devices_take_a_model_and_stay_on_it_when_the_next_fails_on_the_middle_one(fleet, names):
    for name in names:
        fleet.add(name)

    first = fleet.roll_out("old", "-vvv", waves=[1, len(names) - 1])
    assert first.status == 0
    assert built_from(fleet, "old") == first.changed == set(names)
    assert not any(daemon.token in first.output for daemon in fleet.daemons.values())
    old = fleet.engines()

    fleet.daemons["c"].reload(models={"net": {"host_budget": "8MiB"}})
    second = fleet.roll_out("new")
    assert second.status == 2
    assert fleet.engines() == old
    assert second.says("c failed: host-budget-exceeded")
    assert second.says(f"b is back on engine {old['b']['id']}.")
    for name, daemon in fleet.daemons.items():
        assert sha256(daemon.plan.read_bytes()) == old[name]["sha256"]
        assert daemon.metric("rollbacks_total", reason="request") == (name in "ab")
        # Held, or a restart would build the model that was withdrawn.
        assert daemon.model()["held"] == (name in "abc")
    assert (second.changed, second.failed) == (set(names) & {"a", "b", "c"}, {"c"})

    # A model that the device already has changes nothing, and leaves no hold.
    again = fleet.roll_out("old", "--limit", "e")
    assert (again.status, again.changed, fleet.engines()) == (0, set(), old)
    assert not fleet.daemons["e"].model()["held"]


@pytest.mark.slow
def test_a_halted_rollout_outlasts_a_restart_and_succeeds_when_run_again(fleet):
    first, second = fleet.add("first"), fleet.add("second")
    stock(fleet, "first", "second")
    before = fleet.engines()
    second.reload(limits={"upload": "1KiB"})
    assert fleet.roll_out("new").says("second failed: too-large")

    first.stop()
    assert first.start().healthy()["held"]
    assert fleet.engines() == before

    second.reload()
    assert fleet.roll_out("new").status == 0
    assert built_from(fleet, "new") == {"first", "second"}
    assert (first.model()["held"], first.model()["build"]["action"]) == (False, "reused")

    now = fleet.engines()
    again = fleet.roll_out("new", soak_seconds=3600)
    assert (again.status, again.changed, fleet.engines()) == (0, set(), now)


def test_a_device_that_is_away_stops_the_rollout_before_it_starts(fleet):
    fleet.add("here")
    fleet.hosts["away"] = dict(fleet.hosts["here"])
    fleet.link("away").touch()

    run = fleet.roll_out("new")

    assert (run.status, run.failed) == (2, {"away"})
    assert run.says("Nothing was changed, because away is absent.")
    assert fleet.daemons["here"].get("models")["models"] == []


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"onnx": "absent.onnx"}, "No such file"),
        pytest.param({"model": "../net"}, "needs a name", marks=pytest.mark.slow),
        pytest.param({"samples": ["old.onnx", "./old.onnx"]}, "one name", marks=pytest.mark.slow),
    ],
)
def test_bad_variables_are_refused_before_any_device_is_asked(fleet, variables, words):
    fleet.hosts["one"] = {"ansible_connection": "local", "trt_agent_command": ["false"]}

    run = fleet.roll_out("new", **variables)

    assert run.status == 2
    assert run.says(words)
    assert not run.says("Ask for its models")


@pytest.mark.slow
def test_devices_that_are_away_can_be_left_out_and_caught_up(fleet):
    for name in ("away", "stopped", "here"):
        fleet.add(name)
    down = fleet.link("away")
    down.touch()
    fleet.daemons["stopped"].stop()

    run = fleet.roll_out("new", skip_absent=True, soak_seconds=1)
    assert (run.status, run.changed) == (0, {"here"})
    assert run.says("when it is back: unreachable")
    assert run.says("when it is back: daemon-unreachable")

    down.unlink()
    fleet.daemons["stopped"].start()
    run = fleet.roll_out("new")
    assert (run.status, run.changed) == (0, {"away", "stopped"})
    assert built_from(fleet, "new") == set(fleet.daemons)


@pytest.mark.slow
def test_only_what_this_run_changed_is_undone(fleet):
    for name in ("ahead", "empty", "usual", "built"):
        fleet.add(name)
    fleet.add("small", models={"net": {"host_budget": "8MiB"}})
    stock(fleet, "ahead", "usual", "built")
    fleet.daemons["ahead"].deploy((fleet.folder / "new.onnx").read_bytes())
    before = fleet.engines()

    run = fleet.roll_out("new", waves=[3, 2])

    assert run.status == 2
    assert built_from(fleet, "new") == {"ahead", "empty"}
    assert fleet.engines() | {"empty": None} == before
    assert run.says("empty had no engine before")
    assert fleet.daemons["built"].metric("rollbacks_total", reason="request") == 0

    # Going back for good is a rollout of the old model, which needs no build.
    run = fleet.roll_out("old", "--limit", "usual,built")
    assert run.status == 0
    for name in ("usual", "built"):
        model = fleet.daemons[name].model()
        assert (model["held"], model["build"]["action"]) == (False, "reused")


@pytest.mark.slow
def test_the_canary_goes_first_and_its_application_has_a_say(fleet):
    fleet.add("first")
    canary = fleet.add("last")
    fleet.canaries = ["last"]
    stock(fleet, "last")
    before = fleet.engines()
    canary.reload(models={"net": {"delivery": {"probe": "false", "probe_for": "1s"}}})

    run = fleet.roll_out("new")

    assert (run.status, run.changed, fleet.engines()) == (2, {"last"}, before)
    assert run.says("last failed: delivery-failed")


@pytest.mark.slow
def test_an_engine_that_goes_bad_during_the_soak_halts_the_rollout(fleet):
    canary = fleet.add("first")
    fleet.add("other")
    stock(fleet, "first")
    before = fleet.engines()
    after(fleet.hosts["first"], "promote", f"(sleep 2; echo >> {canary.plan}) >/dev/null 2>&1 &")

    run = fleet.roll_out("new", soak_seconds=10)

    assert (run.status, run.changed, fleet.engines()) == (2, {"first"}, before)
    assert run.says("first failed:")


@pytest.mark.slow
def test_a_device_lost_as_it_switches_is_named_with_the_command_that_mends_it(fleet):
    fleet.add("near")
    far = fleet.add("far")
    stock(fleet, "near", "far")
    before = fleet.engines()
    cut = ["touch", str(fleet.link("far"))]
    far.reload(models={"net": {"delivery": {"probe": cut, "probe_for": "1s"}}})

    run = fleet.roll_out("new")

    assert run.status == 2
    assert built_from(fleet, "new") == {"far"}
    assert run.says("far was NOT taken back: unreachable")
    assert run.says(f"trt-agent rollback net --engine {before['far']['id']}")
    assert far.cli("rollback", "net", "--engine", before["far"]["id"]).returncode == 0
    assert fleet.engines() == before


@pytest.mark.slow
@pytest.mark.parametrize("during", ["the wave before", "its build"])
def test_a_device_lost_before_it_switches_stays_on_its_engine(fleet, during):
    fleet.add("near")
    fleet.add("far")
    stock(fleet, "near", "far")
    before = fleet.engines()
    after(
        fleet.hosts["far" if during == "its build" else "near"],
        "deploy",
        f"touch {fleet.link('far')}",
    )

    run = fleet.roll_out("new")

    assert (run.status, run.failed, fleet.engines()) == (2, {"far"}, before)
    assert run.says("far failed: unreachable")


@pytest.mark.slow
def test_weights_samples_and_the_spec_reach_the_device(fleet):
    daemon = fleet.add("one")
    save_model(fleet.folder / "a b.onnx", external=True)
    np.savez(fleet.folder / "real.npz", x=np.ones((1, 32), np.float32))
    files = {"weights": ["weights.bin"], "samples": ["real.npz"]}

    run = fleet.roll_out("a b", spec={"optimization_level": 2}, **files)

    assert run.status == 0
    model = daemon.model()
    assert list(model["upload"]["weights"]) == ["weights.bin"]
    assert model["upload"]["optimization_level"] == 2
    assert model["report"]["inputs"] == "real"


@pytest.mark.slow
def test_a_package_is_rolled_out_with_no_build(fleet):
    key, lab = Key(fleet.folder, "lab"), fleet.add("lab")
    stock(fleet, "lab")
    lab.cli("export", "net", "-o", fleet.folder / "net.trtpkg", "--key", key.private)
    del fleet.hosts["lab"]
    trusting = {"trusted_keys": str(key.public), "allow_build": False}
    first, second = fleet.add("first", **trusting), fleet.add("second")
    variables = {"package": "net.trtpkg", "spec": {"precision": "fp16"}}

    assert fleet.roll_out("old", **variables).says("but not in both")
    assert fleet.roll_out("old", onnx="", **variables).says("second failed: package-untrusted")
    second.reload(**trusting)
    assert fleet.roll_out("old", onnx="", **variables).status == 0
    for daemon in (first, second):
        assert daemon.plan.read_bytes() == lab.plan.read_bytes()
        assert daemon.get("models/net/builds")["builds"][-1]["action"] == "imported"
