"""Sends blobs to a daemon, and shows how far a transfer has come."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from trt_agent.cli.client import NO_READ_TIMEOUT, Client
from trt_agent.cli.output import stderr
from trt_agent.findings import Failure, error
from trt_agent.spec.sizes import format_size

Counted = Callable[[Iterable[bytes]], Iterator[bytes]]


@contextmanager
def progress_bar(name: str, size: int) -> Iterator[Counted]:
    """Yield a function that passes chunks on, and counts them."""
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TransferSpeedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn(True)
    with Progress(*columns, TransferSpeedColumn(), console=stderr) as progress:
        task = progress.add_task(name, total=size)

        def counted(chunks: Iterable[bytes]) -> Iterator[bytes]:
            for chunk in chunks:
                yield chunk
                progress.advance(task, len(chunk))

        yield counted


def refuse_if_too_large(client: Client, name: str, size: int) -> None:
    """The daemon would refuse at once, but this client reads no answer until it has sent all."""
    device = client.call("GET", "device")
    if size > (limit := device["limits"]["upload"]):
        message = f"{name} is {format_size(size)}, and the daemon takes {format_size(limit)}"
        raise Failure(error("too-large", message, "Raise limits.upload in its config."))


def put_blob(client: Client, sha256: str, size: int, chunks: Iterable[bytes]) -> None:
    headers = {"Content-Length": str(size)}
    client.call("PUT", "blobs", sha256, content=chunks, headers=headers, timeout=NO_READ_TIMEOUT)
