"""A small clean export, and the means to write and read it in other forms."""

import csv
import io
import random
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from stream_icll.files import open_history
from stream_icll.settings import FileSettings, Roles

START = datetime(2024, 3, 5, 9, tzinfo=UTC)


def transactions(count=40, seed=0):
    """In time order, two to a moment."""
    rng = random.Random(seed)
    return [
        {
            "id": f"t{row}",
            "time": START + timedelta(minutes=611 * (row // 2)),
            "card": rng.choice(["00123", "4567", "4111111111111111111"]),
            "shop": rng.choice(["Café Noir", "Acme, Inc", "A;B|C"]),
            "distance": round(rng.uniform(-5, 25), 2),
            "amount": round(rng.uniform(-100, 2500), 2),
            "fraud": int(row % 7 == 0),
        }
        for row in range(count)
    ]


def respell(rows, **spellings):
    return [row | {name: spell(row[name]) for name, spell in spellings.items()} for row in rows]


def as_csv(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **{"lineterminator": "\n"} | dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def write(folder, content, name="export.csv"):
    content = as_csv(content) if isinstance(content, list) else content
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def read(*paths, leak=False, **options):
    """The history's attributes, with `records` in the shape of `transactions` and `told` as one text."""
    roles = Roles(**{f.name: options.pop(f.name) for f in fields(Roles) if f.name in options})
    told, records, known = [], [], []
    with open_history(paths, roles, FileSettings(**options), notify=told.append) as history:
        if leak:
            history.refuse_leaks()
        for chunk in history.chunks():
            known += chunk.known.tolist()
            features = chunk.table.to_pylist() or [{}] * len(chunk.time)
            for id_, time, fraud, row in zip(chunk.ids, chunk.time, chunk.fraud, features, strict=True):
                records.append(
                    {"id": id_.as_py(), "time": datetime.fromtimestamp(time, UTC), "fraud": fraud} | row
                )
        return SimpleNamespace(
            **vars(history),
            records=records,
            known=known,
            told="\n".join(told),
        )


def column(history, name):
    return [record[name] for record in history.records]
