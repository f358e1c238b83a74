"""The token service of a registry that wants bearer tokens, as hosted registries do."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from tests.release.site import PASSWORD, USER


def _encode(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=")


class TokenServer(ThreadingHTTPServer):
    """Anyone may pull, and the user may push. It signs with the registry's own TLS key."""

    def __init__(self, registry):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.key = serialization.load_pem_private_key(
            (registry.folder / "tls.pem").read_bytes(), None
        )
        self.certificate = x509.load_pem_x509_certificate(registry.ca_file.read_bytes())
        self.config = {
            "realm": f"http://127.0.0.1:{self.server_address[1]}/token",
            "service": "registry",
            "issuer": "test",
            "rootcertbundle": str(registry.ca_file),
        }
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def token(self, repository, actions):
        chain = [base64.b64encode(self.certificate.public_bytes(serialization.Encoding.DER))]
        header = {"typ": "JWT", "alg": "ES256", "x5c": [each.decode() for each in chain]}
        access = [{"type": "repository", "name": repository, "actions": actions}]
        claims = {"iss": "test", "aud": "registry", "exp": int(time.time()) + 600, "access": access}
        signed = b".".join(_encode(json.dumps(part).encode()) for part in (header, claims))
        numbers = utils.decode_dss_signature(self.key.sign(signed, ec.ECDSA(hashes.SHA256())))
        signature = b"".join(number.to_bytes(32, "big") for number in numbers)
        return b".".join([signed, _encode(signature)]).decode()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        _, repository, asked = parse_qs(urlsplit(self.path).query)["scope"][0].split(":")
        login = f"Basic {base64.b64encode(f'{USER}:{PASSWORD}'.encode()).decode()}"
        actions = asked.split(",") if self.headers["Authorization"] == login else ["pull"]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"token": self.server.token(repository, actions)}).encode())
