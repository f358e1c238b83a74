import pytest
from hypothesis import given
from hypothesis import strategies as st

from trt_agent.findings import Failure
from trt_agent.spec.durations import format_latency, parse_duration
from trt_agent.spec.model import ModelSpec
from trt_agent.spec.shapes import format_shape, parse_shape
from trt_agent.spec.sizes import BadSize, parse_size, parse_workspace
from trt_agent.spec.validation import validate


@pytest.mark.parametrize(
    "text", ["512M", "512MB", "512Mi", "512MiB", "512 mib", "0.5G", ".5gb", "536870912B", "524288k"]
)
def test_every_spelling_of_512_mib(text):
    assert parse_size(text) == 536870912


@pytest.mark.parametrize(
    "text",
    [
        512,
        "512",
        "",
        "MiB",
        "-1M",
        "0M",
        "1e3M",
        "1,5G",
        "5 12M",
        "1.5B",
        "512MM",
        "512Mbit",
        "\u0665M",
        None,
        True,
        "9" * 20 + "T",
    ],
)
def test_an_invalid_or_ambiguous_size_is_refused(text):
    with pytest.raises(BadSize):
        parse_size(text)


def test_a_workspace_is_at_least_one_mib():
    assert parse_workspace("1024KiB") == 1 << 20
    with pytest.raises(BadSize, match="512 bytes is under 1 MiB"):
        parse_workspace("512B")


@given(
    st.integers(1, 1 << 22), st.sampled_from("KMGT"), st.sampled_from(["", "B", "i", "iB", "ib"])
)
def test_every_unit_is_binary(number, prefix, rest):
    assert parse_size(f"{number}{prefix}{rest}") == number << 10 * ("KMGT".index(prefix) + 1)


@given(st.text("0123456789.,xX kKmMgGiIbBsh-e\n\u0663", max_size=12))
def test_parsers_return_a_valid_value_or_say_how_to_fix_the_input(text):
    for parse in (parse_size, parse_shape, parse_duration):
        try:
            value = parse(text)
        except ValueError as problem:
            assert ": " in str(problem)  # noqa: PT017
        else:
            assert min(value) >= 0 if parse is parse_shape else value > 0


@given(st.lists(st.integers(0, 1 << 30), min_size=1, max_size=8))
def test_a_shape_survives_being_written(sizes):
    assert parse_shape(format_shape(sizes).upper()) == parse_shape(sizes) == tuple(sizes)


@pytest.mark.parametrize(
    ("text", "seconds"), [("15m", 900), ("1h30m", 5400), (90, 90), ("250ms", 0.25)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("keys", "code", "words"),
    [
        ({"workspace": 512}, "bad-size", "Write 512MiB or 512B"),
        ({"workspce": "1G"}, "bad-spec", "Did you mean workspace?"),
        ({"shapes": {"x": "4x3,2x3,8x3"}}, "bad-spec", "min <= opt <= max"),
        ({"shapes": {"x": "1x3,2x3"}}, "bad-spec", "MIN,OPT,MAX"),
        ({"accept": "shape-crash"}, "bad-spec", "can't be accepted"),
        ({"accept": "acuracy-loss"}, "bad-spec", "Did you mean accuracy-loss?"),
        ({"tolerance": {"rtol": float("nan")}}, "bad-spec", "tolerance.rtol"),
    ],
)
def test_a_bad_spec_names_the_cause_and_the_fix(keys, code, words):
    with pytest.raises(Failure) as caught:
        validate(ModelSpec, keys)
    (found,) = caught.value.findings
    assert found.code == code
    assert words in f"{found.message} {found.fix}"


def test_a_spec_survives_json():
    spec = validate(ModelSpec, {"onnx": "a b.onnx", "workspace": "1.5G", "shapes": {"x": [1, 3]}})
    assert ModelSpec.model_validate_json(spec.model_dump_json()) == spec


@pytest.mark.parametrize(("seconds", "text"), [(0.0001514, "0.151 ms"), (4.192, "4190 ms")])
def test_a_latency_has_no_exponent(seconds, text):
    assert format_latency(seconds) == text
