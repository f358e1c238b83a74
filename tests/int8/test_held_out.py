"""Which files calibrate, which judge, and what that means for a model's identity."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.int8.networks import pictures
from tests.support.prepared import spec
from trt_agent.identity import sample_hash, scales_hash
from trt_agent.pipeline.held_out import calibration_files, held_out


def write(folder, contents):
    folder.mkdir()
    for number, content in enumerate(contents):
        (folder / f"{number}.png").write_text(str(content))
    return [folder] if contents else []


contents = st.lists(st.integers(0, 20), max_size=20)


@settings(max_examples=60)
@given(samples=contents, calibrate=contents)
def test_no_file_both_calibrates_and_judges_without_a_warning(tmp_path_factory, samples, calibrate):
    folder = tmp_path_factory.mktemp("split")
    asked = spec(samples=write(folder / "s", samples), calibrate=write(folder / "c", calibrate))
    seen = calibration_files(asked)
    judges, warnings = held_out(asked, seen)
    assert bool(seen) == bool(judges) == bool(samples or calibrate)
    assert bool(warnings) == any(sample_hash(path) in seen for path in judges)
    assert not warnings or len({*samples, *calibrate}) < 8


def test_with_calibrate_every_other_sample_judges(tmp_path):
    samples, calibrate = pictures(tmp_path / "s", 3), pictures(tmp_path / "c", 10, seed=1)
    shutil.copy(next(calibrate.iterdir()), samples / "copy.png")
    asked = spec(samples=samples, calibrate=calibrate)
    seen = calibration_files(asked)
    assert len(seen) == 10
    assert [path.name for path in held_out(asked, seen)[0]] == [f"0-000{n}.png" for n in range(3)]


@pytest.mark.parametrize(
    ("change", "is_same"),
    [
        ({"preprocess": {"mean": 0.5}}, False),
        ({"samples": "other"}, True),
        ({"calibrate": "other"}, False),
        ({"calibrate": "copy"}, True),
    ],
)
def test_the_scales_depend_on_the_content_of_what_calibrates(
    tmp_path, monkeypatch, change, is_same
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(pictures(tmp_path / "photos", 2), "copy")
    pictures(tmp_path / "other", 2, seed=1)
    keys = {"calibrate": "photos", "samples": "photos"}
    assert (scales_hash(spec(**keys)) == scales_hash(spec(**keys | change))) == is_same
