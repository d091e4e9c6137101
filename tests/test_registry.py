import json
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO
from threading import Thread

import fastavro
import pytest

from stream_icll.errors import BrokerError
from stream_icll.io.registry import RegistryReader
from stream_icll.settings import KafkaSettings, Roles, StateSettings
from tests.streams import InProcess

CARD = {"type": "record", "name": "Card", "fields": [{"name": "number", "type": "string"}]}
FIELDS = {
    "id": "long",
    "time": {"type": "long", "logicalType": "timestamp-millis"},
    "amount": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    "card": CARD,
}
SCHEMA = {"type": "record", "name": "Payment", "fields": [{"name": k, "type": v} for k, v in FIELDS.items()]}


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        allowed = self.headers["Authorization"] == "Basic dXNlcjpzZWNyZXQ="
        self.send_response(401 if not allowed else 200 if self.path == "/schemas/ids/7" else 404)
        self.end_headers()
        self.wfile.write(json.dumps({"schema": json.dumps(SCHEMA)}).encode())


@pytest.fixture
def registry():
    with HTTPServer(("127.0.0.1", 0), Registry) as server:
        Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def framed(schema_id):
    record = {
        "id": 1,
        "time": datetime(2026, 1, 5, tzinfo=UTC),
        "amount": Decimal("12.50"),
        "card": {"number": "4111"},
    }
    fastavro.schemaless_writer(body := BytesIO(), SCHEMA, record)
    return b"\0" + schema_id.to_bytes(4, "big") + body.getvalue()


def test_avro_is_the_same_transaction_as_its_json(registry, tmp_path):
    kafka = KafkaSettings(schema_registry=f"http://user:secret@{registry}")
    roles = Roles(amount="amount", entity=("card.number",))
    twin = {"id": 1, "time": "2026-01-05", "amount": 12.5, "card": {"number": 4111}}
    with InProcess(StateSettings(state_dir=tmp_path), roles=roles, kafka=kafka).running() as service:
        scores = service.feed([framed(7), framed(8), framed(7)[:9], twin])
    assert [score["time"] for score in scores] == ["2026-01-05T00:00:00+00:00", "2026-01-05"]
    assert [service.counts[name] for name in ("transactions", "redelivered", "dead_letters")] == [1, 1, 2]


def test_a_failing_registry_is_a_setback_that_names_no_password(registry):
    with pytest.raises(BrokerError, match="401") as failure:
        RegistryReader(f"http://user:hunter2@{registry}")(framed(7))
    assert "hunter2" not in str(failure.value)
