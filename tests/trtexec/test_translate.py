from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trt_agent.cli.flags import parse_settings
from trt_agent.findings import Failure
from trt_agent.spec.sizes import GiB, MiB, TiB
from trt_agent.spec.trtexec import ModelFacts, translate
from trt_agent.spec.trtexec.flags import BENCHMARK, TAKEN
from trt_agent.spec.trtexec.workspace import size_in_trtexec


def line(flags):
    return translate(["--onnx=m.onnx", *flags.split()])


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("", {"precision": "fp32", "onnx": Path.cwd() / "m.onnx", "workspace": None}),
        ("--fp16 --fp16", {"precision": "fp16"}),
        ("--best", {"precision": "auto"}),
        ("--fp16 --int8 --calib=/c", {"precision": "int8", "calibration_cache": Path("/c")}),
        ("--fp16 --stronglyTyped", {"precision": "fp32", "strongly_typed": True}),
        ("--noTF32", {"tf32": False}),
        ("--memPoolSize=workspace:512MiB", {"workspace": 512 * MiB}),
        ("--memPoolSize=workspace:1024.5", {"workspace": GiB + MiB // 2}),
        ("--workspace=2048", {"workspace": 2 * GiB}),
        ("--workspace=64 --memPoolSize=workspace:1G", {"workspace": GiB}),
        ("--builderOptimizationLevel=0", {"optimization_level": 0}),
        ("--builderOptimizationLevel=-1", {"optimization_level": None}),
        ("--tilingOptimizationLevel=0", {"tiling_level": "none"}),
        ("--tilingOptimizationLevel=2", {"tiling_level": "moderate"}),
        ("--useDLACore=0", {"dla_core": 0, "gpu_fallback": False, "precision": "fp16"}),
        ("--useDLACore=1 --allowGPUFallback", {"dla_core": 1, "gpu_fallback": True}),
        (
            "--plugins=/a --staticPlugins=/b --plugins=/c",
            {"plugins": (*map(Path, ["/a", "/c", "/b"]),)},
        ),
        ("--fp16 --layerPrecisions=*:fp16,'a:0':fp32,b*:fp32", {"fp32_layers": ("a:0", "b*")}),
        ("--inputIOFormats=fp16:chw,int32:chw", {"input_types": ("fp16", "int32")}),
        ("--outputIOFormats=fp16:chw+hwc8", {"output_types": ("fp16",)}),
    ],
)
def test_settings(flags, settings):
    spec = line(flags).spec
    assert {key: getattr(spec, key) for key in settings} == settings


@pytest.mark.parametrize(
    ("flags", "ranges"),
    [
        ("--minShapes=x:1x3 --optShapes=x:2x3 --maxShapes=x:4x3", {"x": "1x3,2x3,4x3"}),
        ("--minShapes=x:1 --maxShapes=x:4", {"x": "1,4,4"}),
        ("--minShapes=x:1 --optShapes=x:2", {"x": "1,2,2"}),
        ("--optShapes=x:2 --maxShapes=x:4", {"x": "2,2,4"}),
        ("--minShapes=x:1", {"x": "1"}),
        ("--shapes=x:2x3,y:5,s:scalar,t:", {"x": "2x3", "y": "5"}),
        ("--minShapes=x:1 --maxShapes=x:4 --shapes=x:2,y:7", {"x": "1,4,4", "y": "7"}),
        ("--shapes='in:0':1x3,onnx::Add_1:2", {"in:0": "1x3", "onnx::Add_1": "2"}),
    ],
)
def test_shapes(flags, ranges):
    (profile,) = line(flags).spec.shapes
    assert {name: str(bounds) for name, bounds in profile.items()} == ranges


@given(st.text("ab:/._0 x", min_size=1), st.lists(st.integers(0, 9999), min_size=1, max_size=8))
def test_any_name_and_shape_comes_through(name, shape):
    for written in (name, f"'{name}'"):
        spec = translate(["--onnx=m", f"--shapes={written}:{'x'.join(map(str, shape))}"]).spec
        assert spec.shapes[0][name].opt == tuple(shape)


@pytest.mark.parametrize(
    ("flags", "precision"),
    [
        ("--best", "auto"),
        ("--int8 --fp16", "auto"),
        ("--int8", "int8"),
        ("--best --calib=c", "auto"),
        ("--int8 --fp16 --calib=c", "int8"),
    ],
)
def test_a_line_that_leaves_the_choice_to_trtexec_means_auto(flags, precision):
    done = translate(["--onnx=m.onnx", *flags.split()], lambda _: ModelFacts())
    assert done.spec.precision == precision
    assert bool(done.spec.calibration_cache) == ("--calib" in flags)
    assert "warning" not in [note.severity for note in done.notes()]


def test_what_is_done_with_the_spec():
    build = line("--saveEngine=~/a=b.plan --timingCacheFile=/t --buildOnly --verbose")
    assert (build.save, build.timing_cache) == (Path.home() / "a=b.plan", Path("/t"))
    assert (build.verify, build.verbose, build.load) == (False, True, None)
    load = translate(["--loadEngine=/e", "--optShapes=x:1"])
    assert (load.load, load.spec.onnx, load.spec.shapes) == (Path("/e"), None, ())
    assert "--optShapes" in load.notes()[0].message


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ("--sparsity=enable", "bad-spec", "--sparsity"),
        ("--saveengine=x", "bad-spec", "Did you mean --saveEngine?"),
        ("\N{EN DASH}fp16", "bad-spec", "Did you mean --fp16?"),
        ("--saveEngine x.plan", "bad-spec", "--saveEngine=model.plan"),
        ("--onnx=other.onnx", "bad-spec", "twice"),
        ("--loadEngine=a --saveEngine=b", "bad-spec", "--saveEngine"),
        ("--loadEngine=a --skipInference", "bad-spec", "--skipInference"),
        ("--memPoolSize=workspace:512B", "bad-size", "under 1 MiB"),
        ("--memPoolSize=workspace:lots", "bad-size", "not a size"),
        ("--workspace=0", "bad-size", "--workspace"),
        ("--memPoolSize=512", "bad-spec", "workspace:512MiB"),
        ("--memPoolSize=dlaSRAM:1", "bad-spec", "dlaSRAM"),
        ("--shapes=x:-1x3", "bad-spec", "not a shape"),
        ("--shapes='x:1x3", "bad-spec", "--shapes"),
        ("--shapes=*:1x3", "bad-spec", "wildcard"),
        ("--minShapes=x:4 --maxShapes=x:2", "bad-spec", "out of order"),
        ("--optShapes=x:4 --shapes=x:2", "bad-spec", "outside its range"),
        ("--builderOptimizationLevel=6", "bad-spec", "0 to 5"),
        ("--precisionConstraints=strict", "bad-spec", "obey"),
        ("--fp16 --layerPrecisions=a:int8", "bad-spec", "a:int8"),
        ("--fp16 --layerPrecisions=*:fp32,a:fp16", "bad-spec", "a:fp16"),
        ("--inputIOFormats=fp16:chw16", "bad-spec", "fp16:chw16"),
        ("--inputIOFormats=int8:chw", "bad-spec", "--inputIOFormats: 'int8'"),
    ],
)
def test_refusals(flags, code, words):
    with pytest.raises(Failure) as raised:
        line(flags)
    (finding,) = raised.value.findings
    assert finding.code == code
    assert words in f"{finding.message} {finding.fix}"


@pytest.mark.parametrize("flag", [*BENCHMARK, "--explicitBatch", "--allowGPUFallback", "--calib=c"])
def test_a_flag_with_no_effect_gets_a_note(flag):
    assert line(flag).spec == line("").spec
    assert flag.partition("=")[0] in line(flag).notes()[0].message


@pytest.mark.parametrize(
    ("written", "sizes"),
    [
        ("512", (512 * MiB, 512 * MiB, 512 * MiB)),
        ("512M", (512 * MiB, 512 * TiB, 512 * MiB)),
        ("512MiB", (512 * MiB, 512 * MiB, 512)),
        ("1G", (MiB, 1024 * TiB, GiB)),
        ("1GB", (MiB, MiB, 1)),
        ("512Mi", (512 * MiB, None, None)),
    ],
)
def test_how_each_trtexec_version_reads_a_size(written, sizes):
    assert tuple(size_in_trtexec(written, v) for v in [(8, 6), (10, 0), (10, 3)]) == sizes


def test_the_note_is_about_the_installed_trtexec():
    notes = line("--memPoolSize=workspace:512MiB").notes
    assert "trtexec 10.3.0.30 would have read it as 512 bytes" in notes("10.3.0.30")[0].message
    assert "trtexec 10.1 and later would have read it as 512 bytes" in notes(None)[0].message
    assert notes("8.6.2") == ()
    assert "refused --workspace" in line("--workspace=512").notes("10.3.0")[0].message


VALUES = st.text("01x:,'.-+~MiB \0", max_size=8) | st.sampled_from(["fp16:chw", "workspace:.5G"])


@given(st.lists(st.tuples(st.sampled_from(TAKEN), VALUES).map("=".join), max_size=3))
def test_any_line_is_translated_or_refused(words):
    try:
        findings = translate(["--onnx=m", *words]).notes()
    except Failure as failure:
        findings = failure.findings
        assert findings
    assert all(finding.message for finding in findings)


@pytest.mark.parametrize(
    ("dims", "shapes"),
    [
        ({"x": ("n", 3, 8), "k": (4,)}, {"x": "1x3x8"}),
        ({"x": ("?", 3), "y": ("?", 5)}, {"x": "1x3", "y": "1x5"}),
        (
            {"x": ("N", 3), "state": (2, "N", 8), "n": ("N",)},
            {"x": "1x3", "state": "2x1x8", "n": "1"},
        ),
        ({"x": (7, "batch_size", 3)}, {"x": "7x1x3"}),
        ({"x": (1, 3)}, None),
        ({"x": ("n", 3, "h", "w")}, None),
        ({"x": ("n", 3), "y": (1, "?")}, None),
        ({"x": ("seq_len", 1, 8)}, None),
        ({"audio": ("?",)}, None),
    ],
)
def test_a_model_whose_only_dynamic_axis_is_the_batch_gets_batch_1(dims, shapes):
    result = translate(["--onnx=m.onnx"], lambda _: ModelFacts(dims=dims))
    assert result.settings.get("shapes") == shapes
    assert [note.severity for note in result.notes()] == ["warning"] * bool(shapes)


def test_set_gives_the_keys_that_trtexec_has_no_flag_for():
    extra = parse_settings(["accept=no-reference", "accept=accuracy-loss", "samples=photos"])
    result = translate(["--onnx=m.onnx"], extra=extra)
    assert result.spec.accept == ("no-reference", "accuracy-loss")
    assert result.settings["samples"] == [str(Path.cwd() / "photos")]
    with pytest.raises(Failure, match="precision is set by a trtexec flag too"):
        translate(["--onnx=m.onnx", "--fp16"], extra={"precision": "int8"})
