"""Signs and verifies packages with Ed25519 keys, in the PEM files that openssl writes."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from trt_agent.findings import Failure, error
from trt_agent.release import oci
from trt_agent.release.statement import (
    PAYLOAD_TYPE,
    Envelope,
    Release,
    Signature,
    Signed,
    Statement,
    Verified,
)

_MAX_KEY_FILE_BYTES = 1 << 16
_PUBLIC_KEY = re.compile(rb"-----BEGIN PUBLIC KEY-----.*?-----END PUBLIC KEY-----", re.S)
_MAKE_PRIVATE = "Make one with `openssl genpkey -algorithm ed25519 -out lab.pem`."
_MAKE_PUBLIC = "Write one with `openssl pkey -in lab.pem -pubout -out lab.pub.pem`."


def key_id(key: Ed25519PublicKey) -> str:
    """Return the start of the hash of the key's DER form."""
    der = key.public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    return hashlib.sha256(der).hexdigest()[:16]


def load_private_key(path: Path, password: Callable[[Path], str]) -> Ed25519PrivateKey:
    """`password` is called only if the key is encrypted."""
    data = _read_key_file(path)
    secret = password(path).encode() if b"ENCRYPTED" in data else None
    if _PUBLIC_KEY.search(data) and b"PRIVATE KEY" not in data:
        raise _bad_key(f"{path} is a public key, which can't sign.", "Give the private key.")
    try:
        key = serialization.load_pem_private_key(data, secret)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        if secret is not None:
            raise _bad_key(f"The password doesn't open {path}.", "Give the right one.") from None
        raise _bad_key(f"{path} is not a private key in PEM form.", _MAKE_PRIVATE) from None
    if not isinstance(key, Ed25519PrivateKey):
        raise _bad_key(f"{path} is not an Ed25519 key.", _MAKE_PRIVATE)
    return key


def load_public_keys(paths: Iterable[Path]) -> list[Ed25519PublicKey]:
    """A file may hold several keys."""
    keys = []
    for path in paths:
        data = _read_key_file(path)
        if b"PRIVATE KEY" in data:
            message = f"{path} is a private key, and only the public one belongs here."
            raise _bad_key(message, _MAKE_PUBLIC)
        for block in _PUBLIC_KEY.findall(data) or [data]:
            try:
                key = serialization.load_pem_public_key(block)
            except (ValueError, UnsupportedAlgorithm):
                raise _bad_key(f"{path} is not a public key in PEM form.", _MAKE_PUBLIC) from None
            if not isinstance(key, Ed25519PublicKey):
                raise _bad_key(f"{path} is not an Ed25519 key.", _MAKE_PRIVATE)
            keys.append(key)
    return keys


def sign(
    model: str,
    contents: bytes,
    files: Iterable[oci.Descriptor],
    keys: Sequence[Ed25519PrivateKey],
    release: Release | None = None,
) -> tuple[oci.Manifest, bytes]:
    """Return the manifest of a signed package, and the envelope that it names."""
    layers = tuple({file.digest: file for file in files}.values())
    config = oci.Descriptor.of_bytes(oci.CONTENTS, contents)
    manifest = oci.Manifest(schema_version=2, media_type=oci.MANIFEST, config=config, layers=layers)
    payload = Statement.about(manifest, model, release).model_dump_json(by_alias=True).encode()
    unsigned = Envelope(payload_type=PAYLOAD_TYPE, payload=payload, signatures=())
    signatures = tuple(
        Signature(keyid=key_id(key.public_key()), sig=key.sign(unsigned.signed_bytes))
        for key in keys
    )
    envelope = Envelope(payload_type=PAYLOAD_TYPE, payload=payload, signatures=signatures).encode()
    layers = (oci.Descriptor.of_bytes(oci.ENVELOPE, envelope), *layers)
    manifest = manifest.model_copy(update={"layers": layers})
    # What no board would read is refused here, where it can still be changed.
    if max(map(len, (contents, envelope, manifest.encode()))) > oci.MAX_DOCUMENT_BYTES:
        message = f"{len(layers)} files are too many for one package."
        raise Failure(error("too-large", message, "Save the model's weights in one file."))
    return manifest, envelope


def find_signer(signed: Signed, keys: Iterable[Ed25519PublicKey]) -> str | None:
    """Return the id of the first key that has signed. The envelope's own ids are only hints."""
    message = signed.envelope.signed_bytes
    for key in keys:
        for signature in signed.envelope.signatures:
            with suppress(InvalidSignature):
                key.verify(signature.sig, message)
                return key_id(key)
    return None


def verify(signed: Signed, keys: Sequence[Ed25519PublicKey]) -> Verified:
    """Raises Failure unless one of `keys` has signed exactly this package."""
    if signer := find_signer(signed, keys):
        return Verified(statement=signed.claim(), key=signer)
    claimed, trusted = [each.keyid for each in signed.envelope.signatures], [*map(key_id, keys)]
    evidence = [
        f"it claims to be signed by: {', '.join(f'{each!a:.20}' for each in claimed) or 'no key'}",
        f"trusted: {', '.join(map(repr, trusted)) or 'no key'}",
    ]
    if set(claimed) & set(trusted):
        message = "The package's signature is wrong, so it was changed after it was signed."
        fix = "Find out who changed it. Then export or publish it again."
    else:
        message = "The package is not signed by a trusted key."
        fix = "Sign it with a trusted key, or add its public key to `trusted_keys` and reload."
    raise Failure(error("package-untrusted", message, fix, evidence))


def _read_key_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_MAX_KEY_FILE_BYTES)
    except OSError as problem:
        message = f"The key {path} can't be read: {problem.strerror}."
        raise _bad_key(message, "Check its path and its mode.") from None


def _bad_key(message: str, fix: str) -> Failure:
    return Failure(error("bad-key", message, fix))
