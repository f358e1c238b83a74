"""Writes signed packages without a daemon: made-up ones, and changed copies of real ones."""

from tests.daemon.daemon import sha256
from trt_agent.release import oci
from trt_agent.release.archive import PackageFile, write_package
from trt_agent.release.package import Contents, Package
from trt_agent.release.signing import load_private_key, sign

ORIN_NX = {"backend": "tensorrt", "version": "10.3.0", "gpu": "Orin", "sm": "8.7", "sm_count": 8}


def write(path, keys, packages, files, model="net", release=None):
    """`files` is the content of each blob that is to be signed."""
    blobs = {oci.Descriptor.of_bytes(oci.FILE, data): data for data in files}
    contents = Contents(packages=packages).encode()
    signers = [load_private_key(key.private, password=None) for key in keys]
    manifest, envelope = sign(model, contents, list(blobs), signers, release)
    blobs |= {manifest.config: contents, manifest.envelope: envelope}
    with path.open("wb") as file:
        write_package(file, manifest, lambda blob: [blobs[blob]])
    return path


def made_up(path, *keys, engine=b"plan", model="net", **platform):
    """Its format is right, and its files hold a word each."""
    profile = {"x": "1x4"}
    package = Package(
        platform=ORIN_NX | platform,
        spec={"onnx": sha256(b"graph")},
        engine=sha256(engine),
        references={"references.json": sha256(b"index")},
        report={
            "status": "verified",
            "source": {"sha256": sha256(b"graph")},
            "interface": {"inputs": [], "outputs": [], "profiles": [profile]},
        },
    )
    return write(path, keys, [package], [b"graph", engine, b"index"], model)


def package_in(path):
    file = PackageFile(path)
    return Contents.read(file.signed.claim(), file.read).packages[0]


def blobs_in(path):
    file = PackageFile(path)
    return {blob.sha256: b"".join(file.chunks(blob)) for blob in file.signed.manifest.files}


def changed(source, target, key, *more_files, **fields):
    """Sign a copy of a package, with other values in some of its fields."""
    package = package_in(source).model_copy(update=fields)
    return write(target, [key], [package], [*blobs_in(source).values(), *more_files])


def for_platform(source, target, key, **platform):
    return changed(
        source, target, key, platform=package_in(source).platform.model_copy(update=platform)
    )


def with_engine_of(other, source, target, key):
    """A bad release: it is signed and whole, and its engine computes something else."""
    engine = package_in(other).engine
    return changed(source, target, key, blobs_in(other)[engine], engine=engine, label="bad")


def flip(path, at):
    with path.open("r+b") as file:
        file.seek(at)
        byte = file.read(1)[0]
        file.seek(at)
        file.write(bytes([byte ^ 1]))
    return path
