"""Hashes are part of the stored format: if one changed, a redelivery after an upgrade would count twice.

The values here are those of the released code. Never update them to make a test pass.
"""

import json

import numpy as np
import pytest

from stream_icll.hashing import draws, hash_ids, hash_values, scramble
from stream_icll.schema.encoder import Encoder
from stream_icll.schema.messages import Decoder
from stream_icll.settings import Roles

TEXTS = ["", "17", "Zürich"]
KEYS = np.array([0, 1, 2**64 - 1], np.uint64)
# Each is a message, its digest, its entities and its categories.
TRANSACTIONS = [
    (
        {
            "id": "t1",
            "time": "2026-01-05T09:30:00Z",
            "amount": 12.5,
            "card": "c1",
            "shop": 596,
            "city": "Zürich",
            "items": 3,
            "new": True,
        },
        14430697160608703915,
        [1181332462334003426, 12898662937909533587],
        {"city": 15896887446508372215},
    ),
    (
        {
            "id": 17,
            "time": 1767605400,
            "amount": "1250.00",
            "card": 4929000000001234,
            "shop": 596.0,
            "zip": 28007,
            "code": "007",
            "new": False,
        },
        4927453829071440525,
        [12463636285972519699, 12898662937909533587],
        {"code": 15883639012381852099, "zip": 2394454322134322891},
    ),
    (
        {
            "id": "t3",
            "time": 1767605400123,
            "amount": None,
            "card": True,
            "ip": "192.168.100.200",
            "ref": "4929000000001234",
            "town": "'s-Gravenhage",
        },
        16987589132606901699,
        [1899598508519220600, 0],
        {
            "ip": 2358444132913390132,
            "ip.network": 598336819785875643,
            "ref": 11995080995925303658,
            "town": 16886285961940517419,
        },
    ),
    (
        {
            "id": "t4",
            "time": "2026-01-05T10:30:00.25+01:00",
            "amount": -0.0,
            "device": {"os": "iOS 17.1", "age": 0.1},
            "tags": ["a", 1],
            "ms": 1767605400123,
        },
        9581073648893337365,
        [0, 0],
        {"device.os": 10127237256058204791, "tags": 10717913567841087601},
    ),
]


def test_hash_ids():
    assert hash_ids(TEXTS).tolist() == [3244421341483603138, 11694473104765870811, 838883168505079630]


def test_hash_values():
    assert hash_values(b"", "card", TEXTS).tolist() == [
        8617936695739568534,
        10431560241861615700,
        6135778477779302800,
    ]
    assert hash_values(b"secret", "card", TEXTS).tolist() == [
        6623300037993301295,
        2376617176770484596,
        16852840742394862116,
    ]


def test_scramble():
    assert scramble(KEYS, 0).tolist() == [0, 6238072747940578789, 13029008266876403067]
    assert scramble(KEYS, 7).tolist() == [3207296026000306913, 16184226688143867045, 17388166129998380965]


def test_draws():
    assert draws(KEYS, 3).tolist() == [0.026433771592597743, 0.9710027535867962, 0.21948196289526756]


@pytest.mark.parametrize("copies", [1, 100])
@pytest.mark.parametrize(("message", "digest", "entities", "categories"), TRANSACTIONS)
def test_whole_transactions(message, digest, entities, categories, copies):
    decoder = Decoder(Encoder(Roles(amount="amount", entity=("card", "shop")), b"secret"), 65_536)
    parsed = decoder.parse_transactions([json.dumps(message).encode()] * copies)
    batch = decoder.transactions(parsed.content, parsed.ids, parsed.time)
    assert batch.digest[0] == digest
    assert batch.entities[0].tolist() == entities
    assert {name: codes[0] for name, codes in (batch.categories | batch.spellings).items()} == categories
