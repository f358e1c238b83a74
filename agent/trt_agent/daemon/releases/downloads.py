"""The folder of unfinished downloads. Unlike scratch, it outlives a restart."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from trt_agent.device.page_cache import drop_from_page_cache
from trt_agent.findings import Failure
from trt_agent.hashing import Digest
from trt_agent.store.atomic import make_folder, move_into_place
from trt_agent.store.layout import size_of
from trt_agent.store.store import Store


class Downloads:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._root = store.layout.root / "downloads"

    @contextmanager
    def receiving(
        self, model: str, sizes: Mapping[Digest, int], keep: Collection[Digest]
    ) -> Iterator[Path]:
        """Yield a folder to download these blobs to. If the block succeeds, store them.

        Until then they are safe from collection. Of earlier downloads, those in `keep` stay.
        """
        folder = self._root / model
        make_folder(self._root, 0o700)
        make_folder(folder)
        for path in folder.iterdir():
            if path.stem not in keep and path.stem not in sizes:
                path.unlink()
        arrived = sum(size_of(path) for path in folder.iterdir() if path.stem in sizes)
        self._store.make_room(sum(sizes.values()) - arrived)
        try:
            yield folder
        except Failure as failure:
            if failure.findings[0].code == "disk-full":  # The application may need the room.
                self.discard(model)
            raise
        for sha256 in sizes:
            move_into_place(folder / sha256, self._store.blobs.path(sha256))
            self._store.blobs.claim(sha256)
        drop_from_page_cache(map(self._store.blobs.path, sizes))

    def discard(self, model: str) -> None:
        with suppress(OSError):
            self._store.layout.discard(self._root / model)

    def keep_only(self, models: Collection[str]) -> None:
        for folder in self._root.glob("*"):
            if folder.name not in models:
                self.discard(folder.name)
