"""Fuzzes the package reader, guided by coverage. It needs `pip install atheris`.

    python -m tests.release.fuzz -max_total_time=600

An input's first byte chooses what the rest replaces: the whole file, or one of its documents.
A document goes straight to its parser, since a changed one would not get past its hash.
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["trt_agent", "tarfile"]):
    from tests.release.packages import made_up
    from tests.release.site import Key
    from trt_agent.daemon.releases.packaged_spec import upload_of
    from trt_agent.findings import Failure
    from trt_agent.release import oci
    from trt_agent.release.archive import PackageFile
    from trt_agent.release.package import Contents
    from trt_agent.release.signing import load_public_keys, verify
    from trt_agent.release.statement import Envelope, Signed


def main(folder):
    key = Key(folder, "lab")
    keys, sound = load_public_keys([key.public]), PackageFile(made_up(folder / "sound", key))
    manifest, envelope = sound.signed.manifest, sound.signed.envelope
    statement = sound.signed.claim()

    def read_file(data):
        (folder / "input").write_bytes(data)
        file = PackageFile(folder / "input")
        assert verify(file.signed, keys).statement == statement
        for blob in file.blobs.values():
            file.check(blob)
            assert b"".join(file.chunks(blob)) == sound.read(blob.sha256, blob.size)

    def read_manifest(data):
        read = oci.reading_from(folder / "blobs")
        assert verify(Signed.read(data, read), keys).statement == statement

    def read_envelope(data):
        signed = Signed(manifest=manifest, envelope=oci.parse(Envelope, data, "signature"))
        assert verify(signed, keys).statement == statement

    def read_statement(data):
        Signed(manifest=manifest, envelope=envelope.model_copy(update={"payload": data})).claim()

    def read_contents(data):
        for package in oci.parse(Contents, data, "list of contents").packages:
            upload_of(package)

    seeds = {
        read_file: sound.path.read_bytes(),
        read_manifest: manifest.encode(),
        read_envelope: envelope.encode(),
        read_statement: envelope.payload,
        read_contents: sound.read(manifest.config.sha256, manifest.config.size),
    }
    readers = list(seeds)
    for name in ("blobs", "corpus"):
        (folder / name).mkdir()
    (folder / "blobs" / manifest.envelope.sha256).write_bytes(envelope.encode())
    for number, seed in enumerate(seeds.values()):
        (folder / f"corpus/{number}").write_bytes(bytes([number]) + seed)

    def run(data):
        with suppress(Failure):
            readers[sum(data[:1]) % len(readers)](data[1:])

    atheris.Setup([*sys.argv, str(folder / "corpus")], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main(Path(tempfile.mkdtemp()))
