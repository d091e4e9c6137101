"""The service's peer: Quix Streams with per-card state and river's adaptive random forest.

It keeps waiting transactions in memory and no changelog, which flatters its speed. Arguments: HOST:PORT STATE_DIR.
"""

import math
import random
import sys
import time
from datetime import datetime

from quixstreams import Application
from river import forest

model = forest.ARFClassifier(max_features=0.4, leaf_prediction="mc", seed=1)
waiting = {}
KEPT = 0.1  # share of legitimate rows learned from


def score(row, state):
    now, amount = datetime.fromisoformat(row["TX_DATETIME"]).timestamp(), row["TX_AMOUNT"]
    last, *sums = state.get("card", [now, 0, 0, 0, 0, 0, 0])
    x = {"amount": amount, "hour": now // 3_600 % 24, "idle": now - last}
    for i, days in enumerate((1, 7, 30)):
        decay = math.exp((last - now) / days / 86_400)
        count, spent = sums[2 * i : 2 * i + 2] = sums[2 * i] * decay + 1, sums[2 * i + 1] * decay + amount
        x[f"count{days}"], x[f"ratio{days}"] = count, amount / (spent / count + 1e-6)
    state.set("card", [now, *sums])
    waiting[row["TRANSACTION_ID"]] = x
    p = model.predict_proba_one(x).get(True, 0.0)
    return {"id": row["TRANSACTION_ID"], "time": row["TX_DATETIME"], "score": p * KEPT / (p * KEPT + 1 - p)}


def learn(label):
    if (x := waiting.pop(label["id"], None)) and (label["label"] or random.random() < KEPT):
        model.learn_one(x, bool(label["label"]))


def handle(message, state):
    return learn(message) if "label" in message else score(message, state)


app = Application(
    broker_address=sys.argv[1],
    consumer_group="quix",
    auto_offset_reset="earliest",
    state_dir=sys.argv[2],
    use_changelog_topics=False,
    consumer_extra_config={"session.timeout.ms": 6_000},
    loglevel="WARNING",
)
# One topic holds both kinds of message in time order, which spares it aligning two.
scores = app.dataframe(app.topic("merged")).apply(handle, stateful=True).filter(bool)
scores.set_timestamp(lambda *_: time.time_ns() // 1_000_000).to_topic(app.topic("quix-scores"))
app.run()
