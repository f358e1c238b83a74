"""What a poll's answer means, and when the next poll is. These are plain functions."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trt_agent.daemon.releases import channel
from trt_agent.findings import Failure
from trt_agent.release import oci
from trt_agent.release.statement import Release, Statement
from trt_agent.spec.pull import Pull, parse_channel, parse_window
from trt_agent.spec.validation import validate
from trt_agent.store.channels import Channels
from trt_agent.store.state import Desired, State

HOUR = 3600


def after_command(sequence):
    return State(desired=Desired(sequence=sequence))


def stable(sequence):
    return Release(tag="stable", sequence=sequence)


@given(st.lists(st.tuples(st.sampled_from(["canary", "stable"]), st.integers(0, 5)), max_size=12))
def test_only_a_release_below_the_highest_of_its_tag_is_refused(polls):
    channels, seen = Channels(), {}
    for tag, sequence in polls:
        release = Release(tag=tag, sequence=sequence)
        if sequence < seen.get(tag, 0):
            with pytest.raises(Failure, match=f"this device has seen {seen[tag]}"):
                channel.after_poll(channels, release, State(), "orin", again=True)
        else:
            channels, seen[tag] = channel.after_poll(channels, release, State(), "orin"), sequence
    assert channels.highest == seen


def test_a_release_counts_as_a_command_when_it_is_first_seen_and_never_again():
    first = channel.after_poll(Channels(), stable(7), after_command(3), "orin")
    assert channel.is_pending(first.noticed, after_command(3))

    later = after_command(4)
    assert channel.after_poll(first, stable(7), later, "orin") == first
    assert not channel.is_pending(first.noticed, later)
    assert "a command came" in channel.notices(first.noticed, later)[0].message

    for release, again in ((stable(8), False), (stable(7), True)):
        noticed = channel.after_poll(first, release, later, "orin", again=again).noticed
        assert channel.is_pending(noticed, later)


@pytest.mark.parametrize(
    ("model", "release", "words"),
    [
        ("other", stable(1), "holds the model other"),
        ("net", Release(tag="canary", sequence=1), "was published to canary"),
        ("net", None, "was never published"),
    ],
)
def test_a_release_for_another_model_or_channel_is_refused(model, release, words):
    contents = oci.Descriptor.of_bytes(oci.CONTENTS, b"")
    statement = Statement(model=model, contents=contents, files={}, release=release)
    with pytest.raises(Failure, match=words):
        channel.release_for(statement, "net", "stable")


@pytest.mark.parametrize(
    ("failures", "seconds"), [(0, 600), (1, 30), (2, 60), (7, 1920), (8, HOUR), (10**6, HOUR)]
)
def test_polls_are_spread_and_back_off(failures, seconds):
    pull = validate(Pull, {"from": "registry.example/net:stable"})
    delays = [channel.next_delay(pull, failures) / seconds for _ in range(300)]
    assert 0.8 <= min(delays) < 0.9
    assert 1.1 < max(delays) <= 1.2


@pytest.mark.parametrize(
    "text", ["22:00-05:30", " 22:00 - 5:30", "22:00\u201305:30", "22:00 to 05:30"]
)
def test_a_window_may_span_midnight(text):
    left = [parse_window(text).seconds_left(hour * HOUR) / HOUR for hour in (21, 22, 0, 5, 5.5)]
    assert left == [0, 7.5, 5.5, 0.5, 0]


@pytest.mark.parametrize("text", ["22-5", "22:00", "24:30-01:00", "10pm-5am", "03:00-03:00", 1320])
def test_a_window_that_is_not_clear_is_refused(text):
    with pytest.raises(ValueError, match=r"write it as 22:00-05:30|starts when it ends"):
        parse_window(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("registry.example/net", "has no tag"),
        ("https://registry.example/net:stable", "leave that out"),
        ("registry.example/Shop/net:stable", "lower case"),
        ("registry.example/net@sha256:00", "name a tag and no digest"),
        ("me:secret@registry.example/net:stable", "keep a password in a credentials file"),
        ("shop/net:stable", "is not REGISTRY/REPOSITORY:TAG"),
    ],
)
def test_a_wrong_channel_is_explained(text, words):
    with pytest.raises(ValueError, match=words) as caught:
        parse_channel(text)
    assert "secret" not in str(caught.value)


def test_a_channel_is_read_as_other_tools_write_it():
    assert parse_channel(" docker://[::1]:5000/a/b-c:v1.2 ") == ("[::1]:5000", "a/b-c", "v1.2")
