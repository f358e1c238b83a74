"""What a model has seen of its channels, in `channels.json`.

It is apart from `state.json`, so that neither losing that nor a downgrade lets a replay in.
"""

from pydantic import Field

from trt_agent.findings import Frozen
from trt_agent.release.statement import Release
from trt_agent.store.atomic import make_folder
from trt_agent.store.layout import Layout, write_record


class Noticed(Frozen):
    """A release, from the moment when a poll first found it. That is its place among commands."""

    release: Release
    after_command: int
    platform: str
    is_taken: bool = False


class Channels(Frozen):
    highest: dict[str, int] = Field(default_factory=dict)
    """The highest sequence number that has been seen, by tag."""
    noticed: Noticed | None = None


def read_channels(layout: Layout, model: str) -> Channels | None:
    return layout.read(Channels, layout.models / model / "channels.json")


def write_channels(layout: Layout, model: str, channels: Channels) -> None:
    make_folder(layout.models / model)
    write_record(layout.models / model / "channels.json", channels)
