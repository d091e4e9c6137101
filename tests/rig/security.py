"""A broker that demands TLS, a login and ACLs, and an OAuth token endpoint for it."""

import base64
import json
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from kafka import admin as kafka_admin

from tests.rig.brokers import apache_kafka
from tests.rig.cluster import Cluster
from tests.rig.waiting import free_port

MODULES = "org.apache.kafka.common.security"


@dataclass
class SecuredCluster:
    """`cluster` reaches it as a super user, and `address` is where everybody else logs in."""

    cluster: Cluster
    address: str
    certificate: Path

    def add_user(self, name, password):
        credential = kafka_admin.UserScramCredentialUpsertion(name, "SCRAM-SHA-512", password)
        with self.cluster.admin() as admin:
            assert admin.alter_user_scram_credentials([credential]) == {name: None}

    def allow(self, user, operation, kind, *names):
        rules = [
            kafka_admin.ACL(
                f"User:{user}",
                "*",
                kafka_admin.ACLOperation[operation.upper()],
                kafka_admin.ACLPermissionType.ALLOW,
                kafka_admin.ResourcePattern(kafka_admin.ResourceType[kind.upper()], name),
            )
            for name in names
        ]
        with self.cluster.admin() as admin:
            assert not admin.create_acls(rules)["failed"]


@contextmanager
def secured_kafka():
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        key = Path(folder, "key.pem")
        certificate = Path(folder, "certificate.pem")
        request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(
            ["openssl", *request.split(), "-keyout", key, "-out", certificate],
            check=True,
            capture_output=True,
        )
        key.write_text(key.read_text() + certificate.read_text())
        properties = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": key,
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.secured.scram-sha-512.sasl.jaas.config": f"{MODULES}.scram.ScramLoginModule required;",
            "listener.name.secured.oauthbearer.sasl.jaas.config": (
                f'{MODULES}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }
        with apache_kafka(listeners={"SECURED": ("SASL_SSL", port)}, properties=properties) as cluster:
            yield SecuredCluster(cluster, f"127.0.0.1:{port}", certificate)


def unsigned_token(user, seconds):
    """A JWT as the broker's default validator takes it."""
    claims = {"sub": user, "exp": int(time.time() + seconds)}
    parts = [base64.urlsafe_b64encode(json.dumps(part).encode()) for part in ({"alg": "none"}, claims)]
    return b".".join([*parts, b""]).decode().replace("=", "")


@contextmanager
def token_endpoint(secret, seconds=3_600):
    """Gives a token to any client id that has this secret. Yields its URL, and the forms that it has granted."""
    granted = []

    class Endpoint(BaseHTTPRequestHandler):
        """Hands out a token to the one client that it knows."""

        def do_POST(self):
            form = self.rfile.read(int(self.headers["Content-Length"])).decode()
            user, _, given = (
                base64.b64decode(self.headers["Authorization"].split()[1]).decode().partition(":")
            )
            answer = {"error": "invalid_client"}
            if given == secret:
                granted.append(form)
                answer = {"access_token": unsigned_token(user, seconds), "expires_in": seconds}
            self.send_response(200 if given == secret else 401)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/token", granted
        finally:
            server.shutdown()
