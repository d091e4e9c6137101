"""Messages in the schema registry's formats, against a mock registry on loopback."""

import json
import tracemalloc
from base64 import b64encode
from datetime import UTC, date, datetime, time
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO
from threading import Thread
from uuid import UUID

import fastavro
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stream_icll.errors import BrokerError, UserError
from stream_icll.kafka.registry import RegistryReader
from stream_icll.schema.encoder import Encoder
from stream_icll.schema.messages import Decoder, Said, Unreadable
from stream_icll.settings import KafkaSettings, Roles, StateSettings
from tests.streams import InProcess

ROLES = Roles(amount="amount", entity=("card",))
GUID = UUID("0b9f6c1e-52a7-4d38-9c04-7e1d2a3b4c5d")
LOGIN = b64encode(b"user:hunter2").decode()
PLAIN = b'{"id": 1, "time": 5}'


def reply(status, body, headers=""):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return f"HTTP/1.0 {status} -\r\nContent-Length: {len(body)}\r\n{headers}\r\n".encode() + body


NO_SUCH_SCHEMA = reply(404, {"error_code": 40403, "message": "Schema not found"})


class Handler(BaseHTTPRequestHandler):
    """Writes a prepared reply byte for byte, so that it can be a broken one."""

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        self.wfile.write(self.server.replies.get(self.path, self.server.otherwise))

    def do_POST(self):
        """Registers a schema, for Confluent's serializers."""
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = reply(200, schema | {"id": 7, "guid": str(GUID)})
        self.server.replies["/schemas/ids/7"] = answer
        self.server.replies[f"/schemas/guids/{GUID}"] = answer
        self.wfile.write(answer)


class MockRegistry(HTTPServer):
    """Replies by path, and notes each request's path and login."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://user:hunter2@127.0.0.1:{self.server_port}"
        self.replies = {}
        self.otherwise = NO_SUCH_SCHEMA
        self.requests = []

    def add(self, where, schema, references=(), **more):
        """`where` is a schema's id, or a subject that it is the first version of."""
        path = f"/schemas/ids/{where}" if type(where) is int else f"/subjects/{where}/versions/1?deleted=true"
        links = [{"name": subject, "subject": subject, "version": 1} for subject in references]
        self.replies[path] = reply(200, {"schema": json.dumps(schema), "references": links} | more)

    def decoder(self, roles=ROLES):
        return Decoder(Encoder(roles, b"key"), 65_536, RegistryReader(self.url))


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("stream_icll.kafka.registry.sleep", lambda seconds: None)
    with MockRegistry() as server:
        server.add(1, PAYMENT)
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def record(name="Payment", /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": k, "type": v} for k, v in fields.items()]}


def payment(**fields):
    return record(**{"id": "long", "time": "long"} | fields)


def logical(name, base="long", **more):
    return {"type": base, "logicalType": name} | more


def decimal(precision, scale):
    return logical("decimal", "bytes", precision=precision, scale=scale)


def array(items):
    return {"type": "array", "items": items}


def encoded(schema, value):
    body = BytesIO()
    fastavro.schemaless_writer(body, schema, value)
    return body.getvalue()


def long(number):
    return encoded("long", number)


def prefix(schema_id):
    return b"\0" + schema_id.to_bytes(4, "big")


def avro(schema_id, schema, **fields):
    return prefix(schema_id) + encoded(schema, {"id": 1, "time": 5} | fields)


PAYMENT = payment()
GOOD = avro(1, PAYMENT)


def read(registry, *values, roles=ROLES):
    decoder = registry.decoder(roles)
    parsed = decoder.parse_transactions(values)
    return decoder.transactions(parsed.content, parsed.ids, parsed.time)


def reason(registry, value, header=None):
    """Why a message is a dead letter. Its neighbour must be spared."""
    bad, good = registry.decoder().parse_transactions([value, GOOD], [header, None]).content
    assert good == {"id": 1, "time": 5}
    assert isinstance(bad, Unreadable)
    return str(bad)


def in_process(registry, folder, roles=ROLES):
    kafka = KafkaSettings(schema_registry=registry.url)
    return InProcess(StateSettings(state_dir=folder), roles=roles, kafka=kafka)


def test_avro_is_the_same_transaction_as_its_json(registry, tmp_path):
    card = record("Card", number="string")
    schema = payment(time=logical("timestamp-millis"), amount=decimal(9, 2), card=card)
    registry.add(7, schema)
    fields = {"time": datetime(2026, 1, 5, tzinfo=UTC), "amount": Decimal("12.50"), "card": {"number": "41"}}
    value = avro(7, schema, **fields)
    twin = {"id": 1, "time": "2026-01-05", "amount": 12.5, "card": {"number": 41}}
    roles = Roles(amount="amount", entity=("card.number",))
    with in_process(registry, tmp_path, roles).running() as service:
        scores = service.feed([value, avro(8, schema, **fields), value[:9], twin])
    assert [score["time"] for score in scores] == ["2026-01-05T00:00:00+00:00", "2026-01-05"]
    assert [service.counts[name] for name in ("transactions", "redelivered", "dead_letters")] == [1, 1, 2]
    assert {login for _, login in registry.requests} == {f"Basic {LOGIN}"}


def test_decimal_ids_stay_apart_and_are_echoed_exactly(registry, tmp_path):
    schema = payment(id=decimal(19, 0))
    registry.add(7, schema)
    ids = [9_999_999_999_999_999_990 + i for i in range(3)]
    with in_process(registry, tmp_path).running() as service:
        scores = service.feed([avro(7, schema, id=Decimal(each)) for each in ids])
    assert [score["id"] for score in scores] == ids
    assert service.counts["transactions"] == 3


@pytest.mark.parametrize(
    ("scale", "digits", "twin"),
    [
        (0, "1234567890123456789", 1234567890123456789),
        (0, "1234567890123456789", "1234567890123456789"),
        (2, "-" + "9" * 36 + ".00", 1 - 10**36),
        (2, "12.50", 12.5),
        (18, "12.10", 12.1),
        (4, "12345678901234567.8910", "12345678901234567.891"),
        (20, "0.12345678901234567891", "0.12345678901234567891"),
    ],
)
def test_a_decimal_is_the_same_id_and_entity_as_in_json(registry, scale, digits, twin):
    schema = payment(id=decimal(38, scale), card=["null", decimal(38, scale)])
    registry.add(7, schema)
    value = avro(7, schema, id=Decimal(digits), card=Decimal(digits))
    batch = read(registry, value, json.dumps({"id": twin, "time": 5, "card": twin}).encode())
    assert batch.key[0] == batch.key[1]
    assert batch.digest[0] == batch.digest[1]


def test_a_decimal_longer_than_a_float_is_still_a_quantity(registry):
    schema = payment(amount=decimal(38, 18), rate=decimal(38, 18))
    registry.add(7, schema)
    digits = "12.123456789012345678"
    twin = f'{{"id": 1, "time": 5, "amount": {digits}, "rate": {digits}}}'.encode()
    batch = read(registry, avro(7, schema, amount=Decimal(digits), rate=Decimal(digits)), twin)
    assert batch.amount.tolist() == [float(digits)] * 2
    assert batch.digest[0] == batch.digest[1] == read(registry, twin).digest[0]


BIG = 10**18 + 1
FIXED = {"type": "fixed", "name": "Fixed", "size": 16}


@pytest.mark.parametrize("neighbour", [10**19, 1.5, "text"])
def test_a_long_decimal_feature_reads_the_same_whatever_shares_its_batch(registry, neighbour):
    schema = payment(reference=decimal(20, 0))
    registry.add(7, schema)
    value = avro(7, schema, reference=Decimal(BIG))
    other = json.dumps({"id": 2, "time": 5, "reference": neighbour}).encode()
    assert read(registry, value, other).digest[0] == read(registry, value).digest[0]


@pytest.mark.parametrize(
    ("kind", "body", "twin"),
    [
        (array(decimal(9, 2)), encoded(array(decimal(9, 2)), [Decimal("12.50")]), [12.5]),
        (array(record("Item", code=decimal(19, 0))), b"\2\x10" + BIG.to_bytes(8) + b"\0", [{"code": BIG}]),
        ({"type": "map", "values": decimal(19, 0)}, b"\2\2k\x10" + BIG.to_bytes(8) + b"\0", {"k": BIG}),
        (FIXED | {"logicalType": "decimal", "precision": 30}, BIG.to_bytes(16), BIG),
        (decimal(3, 0), encoded("bytes", BIG.to_bytes(8)), BIG),  # more digits than it declares
        (logical("big-decimal", "bytes"), encoded("bytes", b"\4" + (1250).to_bytes(2) + long(2)), 12.5),
        (logical("uuid", "string"), encoded("string", str(GUID).upper()), str(GUID).upper()),
        (logical("uuid", "string"), encoded("string", ""), ""),
        (FIXED | {"logicalType": "uuid"}, GUID.bytes, str(GUID)),
        (array("bytes"), encoded(array("bytes"), [b"\xab"]), ["ab"]),
        (array(logical("date", "int")), b"\2\2\0", ["1970-01-02"]),
        (logical("time-millis", "int"), long(3_600_500), "01:00:00.500000"),
        (logical("time-micros"), long(1), "00:00:00.000001"),
        (logical("timestamp-micros"), long(-1), "1969-12-31T23:59:59.999999+00:00"),
        (logical("timestamp-nanos"), long(BIG), "2001-09-09T01:46:40.000000001+00:00"),
        (logical("local-timestamp-millis"), long(1_000), "1970-01-01T00:00:01"),
        (logical("local-timestamp-nanos"), long(10**9), "1970-01-01T00:00:01"),
        (logical("timestamp-millis"), long(2**63 - 1), f"{2**63 - 1} (out of range)"),
        (logical("time-millis", "int"), long(-1), "-1 (out of range)"),
        (logical("unheard-of"), long(3), 3),
        (array("null"), b"\0", []),
    ],
    ids=lambda each: "" if isinstance(each, bytes) else str(each)[:40],
)
def test_a_logical_type_reads_as_json_would_carry_it(registry, kind, body, twin):
    registry.add(7, payment(x=kind))
    values = [avro(7, PAYMENT) + body, json.dumps({"id": 1, "time": 5, "x": twin}).encode()]
    from_avro, from_json = registry.decoder().parse_transactions(values).content
    assert repr(from_avro) == repr(from_json)


@pytest.mark.parametrize("local", ["", "local-"])
@pytest.mark.parametrize(("unit", "per_second"), [("millis", 10**3), ("micros", 10**6), ("nanos", 10**9)])
@pytest.mark.parametrize("rows", [1, 100])
def test_a_timestamp_keeps_its_own_unit(registry, local, unit, per_second, rows):
    registry.add(7, payment(time=logical(f"{local}timestamp-{unit}")))
    values = [avro(7, PAYMENT, time=86_400 * per_second + 1)] * rows
    batch = read(registry, *values, roles=Roles(time_unit="s"))
    assert batch.time == pytest.approx(86_400 + 1 / per_second, abs=1e-7)


def test_a_date_and_a_time_of_day_make_one_time(registry):
    schema = record(id="long", day=logical("date", "int"), clock=logical("time-micros"))
    registry.add(7, schema)
    value = avro(7, schema, day=date(1970, 1, 2), clock=time(1, 0, 0, 500_000))
    assert read(registry, value, roles=Roles(time=("day", "clock"))).time.tolist() == [90_000.5]


def test_a_wrong_default_does_not_stop_a_schema(registry):
    schema = payment()
    schema["fields"][0]["default"] = None
    registry.add(7, schema)
    assert len(read(registry, avro(7, PAYMENT))) == 1


WHOLE = reply(200, {"schema": json.dumps(PAYMENT)})
NO_ANSWERS = {
    "plain 404": reply(404, b""),
    "page not found": reply(404, b"<html>Not Found</html>"),
    "wrong path": reply(404, {"error_code": 404, "message": "HTTP 404 Not Found"}),
    "another code": reply(404, {"error_code": 40401}),
    "the code without a 404": reply(500, {"error_code": 40403}),
    "login page": reply(200, b"<html>Sign in</html>"),
    "another API's list": reply(200, []),
    "another API's object": reply(200, {"schema": {"version": 2}}),
    "bad references": reply(200, {"schema": "{}", "references": [7]}),
    "deep JSON": reply(200, b'{"x": ' + b"[" * 100_000),
    "not UTF-8": reply(200, b'{"schema": "\xff"}'),
    "refused login": reply(401, {"error_code": 401, "message": f"user:hunter2 {LOGIN}"}),
    "proxy": reply(502, b"Bad Gateway"),
    "cut short": WHOLE[:-9],
    "404 cut short": NO_SUCH_SCHEMA[:-9],
    "chunk cut short": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nff\r\n{",
    "hung up": b"",
    "not HTTP": f"hunter2 {LOGIN}\r\n".encode(),
    "too large": reply(200, json.dumps({"schema": json.dumps(PAYMENT)}).encode() + b" " * 4_000_000),
}


@pytest.mark.parametrize("answer", NO_ANSWERS)
def test_whatever_is_not_the_registrys_answer_is_waited_out(registry, answer):
    registry.otherwise = NO_ANSWERS[answer]
    decoder = registry.decoder()
    values = [GOOD, avro(7, PAYMENT)]
    with pytest.raises(BrokerError, match=r"schema 7 from http://127\.0\.0\.1") as failure:
        decoder.parse_transactions(values)
    assert "hunter2" not in str(failure.value)
    assert LOGIN not in str(failure.value)
    registry.add(7, PAYMENT)
    assert decoder.parse_transactions(values).ids == ["1", "1"]


def test_a_slow_reply_is_given_up(registry, monkeypatch):
    monkeypatch.setattr("stream_icll.kafka.registry.monotonic", iter(range(0, 10**6, 100)).__next__)
    with pytest.raises(BrokerError, match="too slow"):
        read(registry, GOOD)


def test_a_redirect_is_not_followed(registry):
    registry.otherwise = reply(302, b"", "Location: /schemas/ids/1\r\n")
    with pytest.raises(BrokerError, match="redirect"):
        read(registry, avro(7, PAYMENT))
    assert len(registry.requests) == 1


@pytest.mark.parametrize(
    "url",
    [
        "user:hunter2@127.0.0.1",
        "http://user:hunter2/x@127.0.0.1",
        "http://user:1#hunter2@127.0.0.1",
        "http://user:[hunter2]@127.0.0.1",
        "http://user:hunter2",
        "http://",
    ],
)
def test_a_malformed_url_is_refused_without_its_password(url):
    with pytest.raises(UserError, match="--schema-registry") as failure:
        RegistryReader(url)
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize(
    "other",
    [None, record(name="string"), record(id="long"), "long"],
    ids=["empty", "longer", "shorter", "bare"],
)
def test_another_clusters_registry_is_waited_out(registry, other):
    if other:
        registry.add(7, other)
    with pytest.raises(BrokerError, match="Check --schema-registry"):
        registry.decoder().parse_transactions([avro(7, PAYMENT, id=99)] * 2 + [PLAIN])


def test_nothing_is_lost_while_the_service_waits_for_the_registry(registry, tmp_path):
    with in_process(registry, tmp_path).running() as service:
        service.put("transactions", [avro(7, PAYMENT)])
        service.until(lambda: service.counts["recoveries"] or service.counts["dead_letters"])
        registry.add(7, PAYMENT)
        assert not service.published("dead-letters")
        service.until(lambda: service.published("scores"))
        assert not service.published("dead-letters")


def test_a_stray_message_does_not_hold_up_a_topic_of_json(registry):
    stray, _ = registry.decoder().parse_transactions([avro(7, PAYMENT), PLAIN]).content
    assert "no schema 7" in str(stray)


def test_a_registry_that_has_fitted_a_message_is_believed_and_asked_again(registry):
    decoder = registry.decoder()
    decoder.parse_transactions([GOOD])
    values = [avro(7, PAYMENT)] * 50
    assert "no schema 7" in str(decoder.parse_transactions(values).content[0])
    assert len(registry.requests) <= 3
    registry.add(7, PAYMENT)
    assert decoder.parse_transactions(values).ids == ["1"] * 50


def test_a_schema_registered_a_moment_ago_is_awaited_once(registry, monkeypatch):
    pauses = []

    def catch_up(seconds):
        pauses.append(seconds)
        registry.add(7, PAYMENT)

    monkeypatch.setattr("stream_icll.kafka.registry.sleep", catch_up)
    decoder = registry.decoder()
    for _ in range(2):
        assert decoder.parse_transactions([avro(n, PAYMENT) for n in (7, 8, 9)]).ids == ["1", "", ""]
    assert len(pauses) == 1


def test_json_schema_is_read_on_both_topics(registry):
    registry.add(7, {"type": "object"}, references=["not-needed"], schemaType="JSON")
    assert registry.decoder().parse_transactions([prefix(7) + PLAIN]).content == [{"id": 1, "time": 5}]
    assert registry.decoder().parse_labels([prefix(7) + b'{"id": 1, "label": true}']).content == [
        Said(status=1, source=0)
    ]
    assert "not valid JSON" in reason(registry, prefix(7) + b"{")


def test_protobuf_is_a_dead_letter_that_says_so(registry):
    registry.add(7, 'syntax = "proto3";', schemaType="PROTOBUF")
    assert "Protobuf" in str(registry.decoder().parse_transactions([prefix(7) + b"\0\x08\1"]).content[0])
    assert "Protobuf" in reason(registry, b"\x08\1", header=prefix(7) + b"\0")


@pytest.mark.parametrize("header", [prefix(7), b"\1" + GUID.bytes], ids=["id", "guid"])
def test_the_schema_may_be_named_in_a_header(registry, header):
    schema = record(id="long", label="boolean", time="long")
    registry.add(7, schema)
    registry.replies[f"/schemas/guids/{GUID}"] = registry.replies["/schemas/ids/7"]
    value = encoded(schema, {"id": 0, "label": True, "time": 5})  # begins as a prefix would
    decoder = registry.decoder()
    parsed = decoder.parse_transactions(
        [value, GOOD, PLAIN, PLAIN, None], [header, None, header, None, header]
    )
    assert parsed.ids == ["0", "1", "1", "1", ""]
    assert "tombstone" in str(parsed.content[-1])
    assert decoder.parse_labels([value], [header]).content == [Said(status=1, source=0)]


def test_without_a_registry_a_header_leaves_only_json_readable():
    decoder = Decoder(Encoder(ROLES, b"key"), 65_536)
    plain, binary = decoder.parse_transactions([PLAIN, b"\2\x0a"], [prefix(1)] * 2).content
    assert plain == {"id": 1, "time": 5}
    assert "--schema-registry" in str(binary)


@pytest.mark.parametrize("header", [b"", b"\0\1", b"\1" + bytes(15), b"\2" + bytes(16), prefix(2**31)])
def test_an_impossible_schema_id_is_not_asked_for(registry, header):
    assert "schema id" in reason(registry, b"\2\x0a", header)
    assert "schema id" in reason(registry, b"\0\0")
    assert "schema id" in reason(registry, prefix(2**31) + b"\2\x0a")
    assert {path for path, _ in registry.requests} == {"/schemas/ids/1"}


@pytest.mark.parametrize("in_header", [False, True])
@pytest.mark.parametrize("kind", ["avro", "json"])
def test_what_confluents_serializers_write_is_read(registry, kind, in_header):
    import confluent_kafka.schema_registry as confluent
    from confluent_kafka.schema_registry.avro import AvroSerializer
    from confluent_kafka.schema_registry.json_schema import JSONSerializer
    from confluent_kafka.serialization import SerializationContext

    conf = {"subject.name.strategy": confluent.topic_subject_name_strategy}
    if in_header:
        conf["schema.id.serializer"] = confluent.header_schema_id_serializer
    context = SerializationContext("transactions", "value", {})
    with confluent.SchemaRegistryClient({"url": registry.url}) as client:
        if kind == "avro":
            serialize = AvroSerializer(client, json.dumps(PAYMENT), conf=conf)
        else:
            serialize = JSONSerializer('{"title": "Payment", "type": "object"}', client, conf=conf)
        value = serialize({"id": BIG, "time": 5}, context)
    header = context.headers.get("__value_schema_id")
    assert bool(header) == in_header
    assert registry.decoder().parse_transactions([value], [header]).content == [{"id": BIG, "time": 5}]


def test_references_may_nest_and_meet(registry):
    registry.add("a%2Fmoney", record("shop.Money", value=decimal(9, 2)))
    registry.add("fee", record("shop.Fee", cost="Money"), ["a/money"])
    registry.add("tip", record("shop.Tip", cost="shop.Money"), ["a/money"])
    registry.add("payment", payment(fee="shop.Fee", tip="shop.Tip"), ["fee", "tip"])
    registry.add(7, ["shop.Tip", "Payment"], ["tip", "payment"])  # a topic of several event types
    value = prefix(7) + long(1) + long(1) + long(5) + b"\2\x32" + b"\2\x64"
    fields = {"id": 1, "time": 5, "fee.cost.value": 0.5, "tip.cost.value": 1}
    assert registry.decoder().parse_transactions([value]).content == [fields]
    assert len(registry.requests) == 5


def test_references_have_limits(registry):
    for n in range(101):
        registry.add(f"leaf{n}", record(f"Leaf{n}"))
        registry.add(f"link{n}", record(f"Link{n}"), [f"link{n - 1}"] if n else [])
    registry.add("loop", record("Loop"), ["loop"])
    registry.add(5, PAYMENT, ["link15", *(f"leaf{n}" for n in range(84))])
    registry.add(6, PAYMENT, [f"leaf{n}" for n in range(101)])
    registry.add(7, PAYMENT, ["link16"])
    registry.add(8, PAYMENT, ["loop"])
    registry.add(9, payment(x="Undefined"))
    assert len(read(registry, avro(5, PAYMENT))) == 1
    assert "more than 100" in reason(registry, avro(6, PAYMENT))
    assert "more than 16" in reason(registry, avro(7, PAYMENT))
    assert "cycle" in reason(registry, avro(8, PAYMENT))
    assert "not valid Avro" in reason(registry, avro(9, PAYMENT))


def test_a_reference_that_cannot_be_had_is_waited_for(registry):
    registry.add(7, PAYMENT, ["card"])
    with pytest.raises(BrokerError, match="subject 'card'"):
        read(registry, GOOD, avro(7, PAYMENT))


CHAIN = record("Link", next=["null", "Link"])
LONG_KEY = long(1) + encoded("string", "k" * 30_000)
MANY_KEYS = encoded({"type": "map", "values": "null"}, dict.fromkeys(map(str, range(5_000))))
HOSTILE = {
    "long string": ("string", long(2**40)),
    "negative length": ("bytes", long(-5)),
    "long array": (array("long"), long(2**40) + bytes(1_000)),
    "long map": ({"type": "map", "values": "null"}, long(2**40) + bytes(1_000)),
    "nulls": (array("null"), long(9_000_000) + b"\0"),
    "nulls in a union": (["null", array(array("null"))], b"\2\2" + long(9_000_000) + b"\0\0"),
    "empty records": (array(record("Empty", x="null")), long(1_000_000) + b"\0"),
    "named empty records": (record("Both", a=record("Empty"), b=array("Empty")), long(1_000_000) + b"\0"),
    "empty fixed": (array(FIXED | {"size": 0}), long(1_000_000) + b"\0"),
    "deep": (CHAIN, b"\2" * 60_000 + b"\0"),
    "too deep to flatten": (CHAIN, b"\2" * 20 + b"\0"),
    "repeated name": (
        {"type": "map", "values": {"type": "map", "values": "null"}},
        LONG_KEY + MANY_KEYS + b"\0",
    ),
    "endless number": ("long", b"\xff" * 60_000),
    "long decimal": (decimal(9, 0), encoded("bytes", b"\x7f" * 60_000)),
    "vast scale": (logical("big-decimal", "bytes"), encoded("bytes", b"\2\1" + long(-(2**31)))),
    "no such branch": (["null", "long"], long(2)),
    "not UTF-8": ("string", b"\2\xff"),
    "bytes left over": ("long", b"\2\2"),
}


@pytest.mark.parametrize("case", HOSTILE)
def test_a_hostile_record_is_refused_in_little_memory(registry, case):
    kind, body = HOSTILE[case]
    registry.add(7, payment(x=kind))
    read(registry, GOOD)  # so that imports are not counted
    tracemalloc.start()
    try:
        reason(registry, avro(7, PAYMENT) + body)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 5_000_000


@settings(deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 99), st.binary(max_size=3))
def test_a_damaged_record_never_raises(registry, at, damage):
    schema = payment(id=decimal(19, 0), time=logical("timestamp-millis"), card=["null", array("string")])
    registry.add(7, schema)
    body = encoded(schema, {"id": Decimal(BIG), "time": 5, "card": ["a", "b"]})
    at %= len(body)
    decoder = registry.decoder()
    parsed = decoder.parse_transactions([GOOD, prefix(7) + body[:at] + damage + body[at + 1 :]])
    if not isinstance(parsed.content[1], Unreadable):
        assert len(decoder.transactions(parsed.content, parsed.ids, parsed.time)) == 2
