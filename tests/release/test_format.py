"""The package's file, its signature and its keys. No daemon runs here."""

import base64
import io
import json
import os
import random
import tarfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.release.packages import ORIN_NX, made_up, package_in, write
from tests.release.site import run
from trt_agent.daemon.releases.packaged_spec import upload_of
from trt_agent.findings import Failure
from trt_agent.release import oci, publishing
from trt_agent.release.archive import PackageFile, is_package
from trt_agent.release.package import Contents, Package
from trt_agent.release.signing import key_id, load_private_key, load_public_keys, verify
from trt_agent.release.statement import Signed
from trt_agent.report import Platform
from trt_agent.spec.config import ModelEntry
from trt_agent.store.records import Upload

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=8), inner),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def sound(tmp_path_factory, key):
    return made_up(tmp_path_factory.mktemp("sound") / "net.trtpkg", key)


def take(path, *keys):
    """Read all of a package, in a device's order. Return everything that a device would use."""
    file = PackageFile(path)
    statement = verify(file.signed, load_public_keys(key.public for key in keys)).statement
    for blob in file.blobs.values():
        file.check(blob)
    files = {sha256: file.read(sha256, size) for sha256, size in statement.files.items()}
    return statement, Contents.read(statement, file.read), files


def refusal(action, *arguments, **options):
    with pytest.raises(Failure) as caught:
        action(*arguments, **options)
    finding = caught.value.findings[0]
    assert finding.fix
    return f"{finding.code}: {finding.message}"


def assert_refused_or_the_same(data, sound, key):
    """Padding, and the unsigned notes of a tar or a manifest, may change without harm."""
    path = sound.with_name("other.trtpkg")
    path.write_bytes(data)
    try:
        taken = take(path, key)
    except Failure as failure:
        return failure.findings[0].code
    assert taken == take(sound, key)
    return "same"


def members(path):
    with tarfile.open(path) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def as_tar(files, *more, tar_format=tarfile.PAX_FORMAT):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tar_format) as tar:
        for member in more:
            tar.addfile(member)
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(data), 0.5  # A fraction needs an extended header.
            tar.addfile(member, io.BytesIO(data))
    return out.getvalue()


def documents(sound):
    """The manifest and the envelope, as JSON."""
    file = PackageFile(sound)
    names = file.manifest.sha256, file.signed.manifest.envelope.sha256
    return [json.loads(file.read(name, 1 << 20)) for name in names]


def with_documents(sound, manifest, envelope):
    """Return the package with these documents, and with every hash that names them corrected."""
    files = members(sound)

    def add(kind, document):
        data = json.dumps(document).encode()
        blob = oci.Descriptor.of_bytes(kind, data)
        files[f"blobs/sha256/{blob.sha256}"] = data
        return json.loads(blob.encode())

    with suppress(LookupError, TypeError):
        if manifest["layers"][0] == documents(sound)[0]["layers"][0]:
            manifest["layers"][0] = add(oci.ENVELOPE, envelope)
    index = {"schemaVersion": 2, "manifests": [add(oci.MANIFEST, manifest)]}
    return as_tar(files | {"index.json": json.dumps(index).encode()})


def places(document):
    """Yield each container in a JSON document with each of its keys."""
    for name in document if isinstance(document, dict) else range(len(document)):
        yield document, name
        if isinstance(document[name], dict | list):
            yield from places(document[name])


def test_a_package_is_an_oci_layout_whose_envelope_openssl_can_verify(sound, key, tmp_path):
    assert json.loads(members(sound)["oci-layout"]) == {"imageLayoutVersion": "1.0.0"}
    manifest, envelope = documents(sound)
    kind, payload = envelope["payloadType"].encode(), base64.b64decode(envelope["payload"])
    signed = b" ".join([b"DSSEv1", b"%d" % len(kind), kind, b"%d" % len(payload), payload])
    (tmp_path / "signed").write_bytes(signed)
    (tmp_path / "sig").write_bytes(base64.b64decode(envelope["signatures"][0]["sig"]))
    files = ("-in", tmp_path / "signed", "-sigfile", tmp_path / "sig", "-inkey", key.public)
    assert "Success" in run("openssl", "pkeyutl", "-verify", "-pubin", "-rawin", *files)
    statement = json.loads(payload)
    assert statement["contents"] == manifest["config"]
    assert statement["files"] == {
        each["digest"][7:]: each["size"] for each in manifest["layers"][1:]
    }


def test_a_changed_byte_in_any_blob_is_refused(sound, key):
    whole, draw = sound.read_bytes(), random.Random(0)
    with tarfile.open(sound) as tar:
        blobs = [member for member in tar if member.name.startswith("blobs/")]
    assert len(blobs) == 6
    for member in blobs:
        for at in (0, draw.randrange(member.size), member.size - 1):
            data = bytearray(whole)
            data[member.offset_data + at] ^= 1
            assert assert_refused_or_the_same(data, sound, key) == "package-invalid"


@settings(max_examples=150)
@given(st.data())
def test_damage_anywhere_in_the_file_is_refused_or_harmless(sound, key, data):
    whole = sound.read_bytes()
    start = data.draw(st.integers(0, len(whole)))
    end = data.draw(st.sampled_from([start, start + 1, start + 512, len(whole)]))
    damaged = whole[:start] + data.draw(st.binary(max_size=4)) + whole[end:]
    assert assert_refused_or_the_same(damaged, sound, key) in ("same", "package-invalid")


@settings(max_examples=100)
@given(st.data())
def test_a_change_to_the_manifest_or_the_envelope_is_refused_or_harmless(sound, key, data):
    manifest, envelope = documents(sound)
    holder, name = data.draw(st.sampled_from([*places(manifest), *places(envelope)]))
    if data.draw(st.booleans()):
        holder[name] = data.draw(JSON)
    else:
        del holder[name]
    result = assert_refused_or_the_same(with_documents(sound, manifest, envelope), sound, key)
    assert result in ("same", "package-invalid", "package-untrusted")


@settings(max_examples=100)
@given(st.data())
def test_any_signed_list_of_contents_is_read_or_refused_with_a_finding(sound, data):
    contents = json.loads(Contents(packages=[package_in(sound)]).encode())
    holder, name = data.draw(st.sampled_from(list(places(contents))))
    holder[name] = data.draw(JSON)
    try:
        (package,) = oci.parse(Contents, json.dumps(contents).encode(), "list").packages
        result = upload_of(package).onnx
    except Failure as failure:
        result = failure.findings[0].code
    assert result in ("package-invalid", package_in(sound).spec["onnx"])


def test_a_layer_that_is_added_or_dropped_is_refused(sound, key, tmp_path):
    manifest, envelope = documents(sound)
    layers = manifest["layers"]
    for others in (layers[:-1], [*layers, manifest["config"] | {"mediaType": oci.FILE}]):
        manifest = manifest | {"layers": others}
        (tmp_path / "p").write_bytes(with_documents(sound, manifest, envelope))
        assert "other parts than those that were signed" in refusal(take, tmp_path / "p", key)


def test_only_two_small_blobs_are_read_before_the_signature_is_checked(sound):
    file, asked = PackageFile(sound), []
    manifest = file.read(file.manifest.sha256, 1 << 20)
    Signed.read(manifest, lambda sha256, limit: asked.append(sha256) or file.read(sha256, limit))
    assert asked == [file.signed.manifest.envelope.sha256]

    large = json.loads(manifest)
    large["layers"][0]["size"] = oci.MAX_DOCUMENT_BYTES + 1
    assert "signature is larger than 4" in refusal(Signed.read, json.dumps(large).encode(), None)
    assert "manifest is larger" in refusal(Signed.read, b" " * (5 << 20) + manifest, None)


@pytest.mark.parametrize("tar_format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_another_tools_tar_is_read_and_its_other_members_are_never_used(sound, key, tar_format):
    link, folder = tarfile.TarInfo("index.json"), tarfile.TarInfo("./blobs")
    link.type, link.linkname, folder.type = tarfile.SYMTYPE, "elsewhere", tarfile.DIRTYPE
    files = {f"./{name}": data for name, data in reversed(members(sound).items())}
    data = as_tar(files | {"../outside": b"x"}, link, folder, tar_format=tar_format)
    assert assert_refused_or_the_same(data, sound, key) == "same"
    assert not (sound.parent.parent / "outside").exists()


def test_what_is_not_a_package_is_named(sound, tmp_path):
    (tmp_path / "empty.trtpkg").touch()
    (tmp_path / "cut.trtpkg").write_bytes(sound.read_bytes()[:1800])
    (tmp_path / "other.trtpkg").write_bytes(as_tar({"notes.txt": b"x"}))
    os.mkfifo(tmp_path / "pipe.trtpkg")
    for name, words in {
        "empty": "is not a package",
        "cut": "cut short",
        "other": "lacks oci-layout",
        "pipe": "is not a file",
        "absent": "No such file",
    }.items():
        assert is_package(tmp_path / f"{name}.trtpkg")
        assert words in refusal(PackageFile, tmp_path / f"{name}.trtpkg")
    (tmp_path / "NET~1.TRT").write_bytes(sound.read_bytes())
    assert is_package(tmp_path / "NET~1.TRT")


def test_any_one_trusted_key_is_enough_so_keys_can_be_rotated(sound, key, stranger, tmp_path):
    assert "not signed by a trusted key" in refusal(take, sound, stranger)
    assert take(sound, stranger, key) == take(sound, key)
    both = made_up(tmp_path / "both.trtpkg", key, stranger)
    assert take(both, stranger) == take(both, key)


def test_a_key_id_in_the_envelope_proves_nothing(key, stranger, tmp_path):
    path = made_up(tmp_path / "p", stranger)
    manifest, envelope = documents(path)
    envelope["signatures"][0]["keyid"] = key_id(*load_public_keys([key.public]))
    path.write_bytes(with_documents(path, manifest, envelope))
    assert "package-untrusted: The package's signature is wrong" in refusal(take, path, key)


@pytest.mark.parametrize(
    "saved",
    [
        lambda pem: pem.replace(b"\n", b"\r\n"),
        lambda pem: b"\xef\xbb\xbf" + pem,
        lambda pem: b"# the lab's key\n\n" + pem.rstrip(),
    ],
    ids=["crlf", "bom", "comment"],
)
def test_a_key_is_read_as_editors_save_it(key, tmp_path, saved):
    (tmp_path / "public").write_bytes(saved(key.public.read_bytes()))
    (tmp_path / "private").write_bytes(saved(key.private.read_bytes()))
    read = (
        *load_public_keys([key.public, tmp_path / "public"]),
        load_private_key(tmp_path / "private", None).public_key(),
    )
    assert len(set(map(key_id, read))) == 1


def test_a_wrong_key_file_is_named(key, tmp_path):
    other, locked = tmp_path / "ec.pem", tmp_path / "locked.pem"
    run("openssl", "genpkey", "-algorithm=ec", "-pkeyopt=ec_paramgen_curve:P-256", "-out", other)
    run("openssl", "pkey", "-in", key.private, "-aes256", "-passout=pass:open", "-out", locked)
    assert "not an Ed25519 key" in refusal(load_private_key, other, None)
    assert "is a public key" in refusal(load_private_key, key.public, None)
    assert "is a private key" in refusal(load_public_keys, [key.private])
    assert "can't be read" in refusal(load_public_keys, [tmp_path / "absent"])
    assert "password doesn't open" in refusal(load_private_key, locked, lambda _: "shut")
    opened = load_private_key(locked, lambda _: "open").public_key()
    assert key_id(opened) == key_id(*load_public_keys([key.public]))


@pytest.mark.parametrize(
    "spec",
    [
        *({name: "x"} for name in sorted(ModelEntry.model_fields.keys() - Upload.model_fields)),
        {"delivery": {"probe": ["true"]}},
        {"plugins": ["lib.so"]},
        {"stop_units": ["app.service"]},
        {"onnx": "/models/net.onnx"},
        {"reference": "/models/net.onnx"},
        {"samples": ["/photos"]},
        {"samples": {"../a.jpg": "0" * 64}},
        {"weights": {"/a.bin": "0" * 64}},
    ],
    ids=str,
)
def test_a_spec_can_name_no_path_plugin_unit_or_command(sound, spec):
    package = package_in(sound)
    package = package.model_copy(update={"spec": package.spec | spec})
    assert "a setting that a package may not have" in refusal(upload_of, package)


@pytest.mark.parametrize("name", ["../references.json", "/a/0123456789abcdef.npz", "a/../b.npz"])
def test_a_reference_can_not_lie_outside_its_folder(sound, name):
    fields = package_in(sound).model_dump(mode="json") | {"references": {name: "0" * 64}}
    assert "package-invalid" in refusal(oci.parse, Package, json.dumps(fields).encode(), "list")


def test_orin_modules_are_told_apart_by_their_sms(key, tmp_path):
    nx, agx = (package_in(made_up(tmp_path / "p", key, sm_count=count)) for count in (8, 16))
    here = Platform(**ORIN_NX | {"sm_count": 16, "cuda": "12.6"})
    assert nx.differences(here) == ["its number of SMs is 8, and this device's is 16"]
    assert agx.differences(here) == []
    assert Contents(packages=(nx, agx)).nearest(here) == agx


def test_a_release_is_of_one_model_with_one_package_for_each_platform(sound, key, tmp_path):
    def gather(*paths):
        known = load_public_keys([key.public])
        return publishing.gather([*map(PackageFile, paths)], known, must_know=True)

    agx = made_up(tmp_path / "agx", key, engine=b"larger", sm_count=16)
    bundle = gather(sound, agx)
    assert (len(bundle.contents.packages), len(bundle.files)) == (2, 4)
    assert "are both for" in refusal(gather, sound, made_up(tmp_path / "twin", key, engine=b"2"))
    assert "holds other" in refusal(gather, agx, made_up(tmp_path / "o", key, model="other"))
    unsigned = write(tmp_path / "unsigned", [], [package_in(sound)], [])
    assert "package-untrusted" in refusal(gather, unsigned)
