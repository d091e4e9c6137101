"""Which scores become alerts."""

import numpy as np

from stream_icll.hashing import draws
from stream_icll.serialization import StateDict
from stream_icll.settings import AlertSettings

ENOUGH_FRAUDS = 20  # to tune a threshold on
_TIES = 7  # salt of the draw that orders equal scores


def best_threshold(score: np.ndarray, fraud: np.ndarray, weight: np.ndarray, beta: float) -> float:
    """The threshold with the highest F-beta on these examples."""
    if fraud.sum() < ENOUGH_FRAUDS:
        return 0.6 / (1 + beta**2)  # optimal for calibrated scores that reach an F-beta of 0.6
    order = np.argsort(-score)
    score, caught, alerts = score[order], (weight * fraud)[order].cumsum(), weight[order].cumsum()
    merit = caught / (beta**2 * caught[-1] + alerts) * np.append(score[1:] < score[:-1], True)
    best = merit.argmax()
    # Halfway to the next score down, so that a fraud scored a hair lower than the last is still caught.
    return float(score[best : best + 2].mean())


class Policy:
    def __init__(self, settings: AlertSettings) -> None:
        self.settings = settings
        self.tuned = best_threshold(*np.empty((3, 0)), settings.beta)  # type: ignore[call-arg]
        self._recent = np.empty(0)  # scores, for the budget
        self._overspent = 0.0  # alerts

    def threshold(self, batch: int = 1) -> float:
        """The lowest score that alerts; under the cost policy, the lowest expected loss."""
        s = self.settings
        if s.policy != "budget":
            return {"fbeta": self.tuned, "threshold": s.threshold, "cost": s.review_cost}[s.policy]
        share = min(s.budget - self._overspent / max(2 * batch, 5 / s.budget), 3 * s.budget, 1)
        return float(np.quantile(self._recent, 1 - share)) if share > 0 and len(self._recent) else np.inf

    def decide(self, key: np.ndarray, score: np.ndarray, amount: np.ndarray) -> np.ndarray:
        if self.settings.policy == "cost":
            score = score * amount
        elif self.settings.policy == "budget":
            score = _untied(key, score)
        return score >= self.threshold(len(key))

    def record(self, key: np.ndarray, score: np.ndarray, alert: np.ndarray) -> None:
        """Follow the traffic that could have alerted."""
        if self.settings.policy == "budget":
            budget = self.settings.budget
            self._recent = np.append(self._recent, _untied(key, score))[-int(min(50 / budget, 200_000)) :]
            self._overspent += alert.sum() - budget * len(key)

    def state(self) -> StateDict:
        return {"tuned": self.tuned, "recent": self._recent, "overspent": self._overspent}

    def restore(self, state: StateDict) -> None:
        self.tuned, self._recent, self._overspent = state["tuned"], state["recent"], state["overspent"]


def _untied(key: np.ndarray, score: np.ndarray) -> np.ndarray:
    return score * (1 + 1e-9 * draws(key, _TIES))
