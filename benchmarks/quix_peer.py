"""The service's peer: Quix Streams with per-card state and river's adaptive random forest.

It keeps waiting transactions in memory and no changelog, which flatters its speed. Arguments: HOST:PORT STATE_DIR.
"""

import sys
import time
from datetime import datetime

import forest_peer
from quixstreams import Application


def score(row, state):
    now = datetime.fromisoformat(row["TX_DATETIME"]).timestamp()
    value, card = forest_peer.score(row["TRANSACTION_ID"], now, row["TX_AMOUNT"], state.get("card"))
    state.set("card", card)
    return {"id": row["TRANSACTION_ID"], "time": row["TX_DATETIME"], "score": value}


def handle(message, state):
    return forest_peer.learn(message) if "label" in message else score(message, state)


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
