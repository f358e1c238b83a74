"""The samples that `deploy` sends."""

import shutil

from trt_agent.spec.sample_files import MAX_SAMPLES, name_samples, select_samples
from trt_agent.store.records import Upload


def contents(samples):
    return [(path / "input_0.pb" if path.is_dir() else path).read_bytes() for path in samples]


def test_the_daemon_gets_only_the_samples_that_build_would_use_in_the_same_order(tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    names = ["0 zoo/input_0.pb", *(f"day {n % 3}/\x1b{'é' * 110}{n}.jpg" for n in range(900))]
    for name in (*names, "labels.txt"):
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        (here / name).write_text(name)
    selection = select_samples([here])

    sent = dict(name_samples(selection.used))
    Upload(onnx="0" * 64, samples=dict.fromkeys(sent, "0" * 64))
    for name, path in sent.items():
        (there / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, there / name)
    assert len(sent) == MAX_SAMPLES
    assert contents(select_samples(sorted(there.iterdir())).used) == contents(selection.used)
    assert f"{MAX_SAMPLES} of the 901 samples" in list(selection.findings)[1].message


def test_an_array_keeps_the_name_that_says_which_input_it_is_for(tmp_path):
    assert dict(name_samples((tmp_path / "mask.npy",))) == {"0000/mask.npy": tmp_path / "mask.npy"}
