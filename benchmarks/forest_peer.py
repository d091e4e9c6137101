"""The model of the service's peers: nine features of a card, and river's adaptive random forest."""

import math
import random

from river import forest

KEPT = 0.1  # share of legitimate rows learned from

model = forest.ARFClassifier(max_features=0.4, leaf_prediction="mc", seed=1)
waiting = {}


def score(id_, now, amount, card):
    """Returns the score, and the card's state after it. A new card's is None."""
    last, *sums = card or [now, 0, 0, 0, 0, 0, 0]
    x = {"amount": amount, "hour": now // 3_600 % 24, "idle": now - last}
    for i, days in enumerate((1, 7, 30)):
        decay = math.exp(min(last - now, 0) / days / 86_400)
        count = sums[2 * i] * decay + 1
        spent = sums[2 * i + 1] * decay + amount
        sums[2 * i : 2 * i + 2] = count, spent
        x[f"count{days}"] = count
        x[f"ratio{days}"] = amount / (spent / count + 1e-6)
    waiting[id_] = x
    p = model.predict_proba_one(x).get(True, 0.0)
    return p * KEPT / (p * KEPT + 1 - p), [now, *sums]


def learn(label):
    if (x := waiting.pop(label["id"], None)) and (label["label"] or random.random() < KEPT):
        model.learn_one(x, bool(label["label"]))
