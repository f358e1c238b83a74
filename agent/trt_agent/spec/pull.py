"""The settings of a model that follows a channel in a registry."""

import re
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PlainSerializer, PlainValidator

from trt_agent.spec.durations import Duration
from trt_agent.spec.validation import LocalPath, Strict

TAG = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"

_HOST = r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9a-fA-F:]+\])(?::[0-9]{1,5})?"
_NAME = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_TIME = r"([01]?[0-9]|2[0-4]):([0-5][0-9])"
_DAY = 24 * 3600


class Channel(NamedTuple):
    host: str
    repository: str
    tag: str

    def __str__(self) -> str:
        return f"{self.host}/{self.repository}:{self.tag}"


def parse_channel(value: object) -> Channel:
    text = str(value).strip().removeprefix("docker://")
    match = re.fullmatch(rf"({_HOST})/({_NAME}(?:/{_NAME})*):({TAG})", text[:1024])
    if match and re.search(r"[.:]|^localhost$", match[1]):
        return Channel(*match.groups())
    host, _, path = text.partition("/")
    if "://" in text:
        problem = f"starts with {text.partition('://')[0]:.10}://: leave that out"
    elif "@" in text:
        problem = "has an @: name a tag and no digest, and keep a password in a credentials file"
    elif path and ":" not in path:
        problem = "has no tag: add the channel, such as :stable"
    elif (name := path.partition(":")[0]) != name.lower():
        problem = "has capitals in its repository: write that in lower case"
    else:
        problem = (
            "is not REGISTRY/REPOSITORY:TAG: write it as registry.example/shop/detector:stable"
        )
    raise ValueError(f"{text.rpartition('@')[2] if '@' in host else text!r:.120} {problem}")


class Window(NamedTuple):
    """A part of each day, in seconds since local midnight. It may span midnight."""

    start: int
    seconds: int

    def seconds_left(self, time_of_day: float) -> float:
        """Return how much longer the window is open, or 0 if it is closed."""
        return max(0, self.seconds - (time_of_day - self.start) % _DAY)

    def __str__(self) -> str:
        ends = (self.start, (self.start + self.seconds) % _DAY)
        return "-".join(f"{each // 3600:02}:{each // 60 % 60:02}" for each in ends)


def parse_window(value: object) -> Window:
    match = re.fullmatch(rf"{_TIME}\s*(?:[-\u2013\u2014]|to)\s*{_TIME}", str(value).strip())
    numbers = [*map(int, match.groups())] if match else []
    ends = [
        3600 * hours + 60 * minutes
        for hours, minutes in zip(numbers[::2], numbers[1::2], strict=True)
    ]
    if not ends or max(ends) > _DAY:
        raise ValueError(f"{value!r:.80} is not a time window: write it as 22:00-05:30")
    if (seconds := (ends[1] - ends[0]) % _DAY) == 0:
        raise ValueError(f"{value} starts when it ends: to pull at any time, leave the key out")
    return Window(ends[0] % _DAY, seconds)


def _proxy(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("this is not a proxy's URL: write it as http://proxy.example:3128")
    return url


_AS_TEXT = PlainSerializer(str, when_used="json")
ChannelName = Annotated[Channel, PlainValidator(parse_channel), _AS_TEXT]


class RegistryAccess(Strict):
    plain_http: bool = False
    ca_file: LocalPath | None = None
    credentials_file: LocalPath | None = None
    """In the form of Docker's config.json. By default, the user's own is read."""
    proxy: Annotated[str, AfterValidator(_proxy)] | None = None
    """By default, HTTPS_PROXY and NO_PROXY apply."""


class Pull(RegistryAccess):
    channel: ChannelName = Field(alias="from")
    every: Duration = 600.0
    window: Annotated[Window, PlainValidator(parse_window), _AS_TEXT] | None = None

    @property
    def access(self) -> RegistryAccess:
        return RegistryAccess(**{key: getattr(self, key) for key in RegistryAccess.model_fields})
