"""From a score to a decision."""

from dataclasses import dataclass

import numpy as np

from stream_icll.columns import Columns, column
from stream_icll.decisions.blocking import Blocker
from stream_icll.hashing import draws
from stream_icll.model.examples import Scores
from stream_icll.model.refresh import ThresholdCurve
from stream_icll.schema.actions import Action, Ruling, unblocked_action
from stream_icll.serialization import StateDict
from stream_icll.settings import AlertSettings

ENOUGH_FRAUDS = 20  # to tune a threshold on; with fewer, one fraud's score would decide it
ASSUMED_F_BETA = 0.6  # until then

# The budget's threshold is a quantile of the latest scores: enough of them to hold this many alerts, within a bound.
BUDGET_ALERTS = 50
BUDGET_ROWS = 200_000
BUDGET_CATCH_UP = 5  # a surplus or shortfall is made up over the traffic of this many alerts,
BUDGET_PEAK = 3  # but at no more than this many times the budget

_TIES = 7  # salt of the draw that orders equal scores


@dataclass
class Decisions(Columns):
    """What the policy makes of scores, and the rules of that."""

    # As the model and the monitor take it. To them a rule's block is the user's own decline, with no hold-out.
    action: np.ndarray = column(np.int8)
    pass_probability: np.ndarray = column(np.float32)  # of not being blocked
    ruling: np.ndarray = column(np.int8)

    @property
    def alert(self) -> np.ndarray:
        return self.action != Action.ALLOW.value

    @property
    def published_action(self) -> np.ndarray:
        """What the user is told to do."""
        return np.where(self.ruling == Ruling.BLOCK.value, np.int8(Action.BLOCK), self.action)

    def overruled(self, ruling: np.ndarray) -> "Decisions":
        is_ruled = ruling != Ruling.NONE
        alert = (ruling == Ruling.REVIEW) | ((ruling == Ruling.BLOCK) & self.alert)
        action = np.where(is_ruled, unblocked_action(alert), self.action)
        return Decisions(action, np.where(is_ruled, np.float32(1), self.pass_probability), ruling)


def best_threshold(curve: ThresholdCurve | None, beta: float) -> float:
    """The threshold with the highest F-beta."""
    if curve is None or curve.frauds < ENOUGH_FRAUDS:
        return ASSUMED_F_BETA / (1 + beta**2)  # which is optimal for calibrated scores that reach it
    merit = curve.caught / (beta**2 * curve.caught[-1] + curve.alerts)
    # No threshold can part equal scores.
    merit[:-1][curve.score[1:] >= curve.score[:-1]] = 0
    best = merit.argmax()
    # Halfway to the next score down, so that a fraud scored a hair lower than the last is still caught.
    return float(curve.score[best : best + 2].mean())


class Policy:
    """Decides which scores become alerts, in the way that `--policy` names."""

    def __init__(self, settings: AlertSettings, blocker: Blocker) -> None:
        self.settings = settings
        self.blocker = blocker
        self._tuned = best_threshold(None, settings.beta)
        self._recent = np.empty(0)  # scores, for the budget
        self._overspent = 0.0  # alerts

    def reconfigure(self, settings: AlertSettings, curve: ThresholdCurve | None) -> None:
        """Without a curve, a new beta takes effect at the next refresh."""
        if (settings.policy, settings.budget) != (self.settings.policy, self.settings.budget):
            self._overspent = 0.0
        self.settings = settings
        self.blocker.settings = settings
        self.tune(curve)

    def tune(self, curve: ThresholdCurve | None) -> None:
        """Follow a refresh of the model."""
        if curve:
            self._tuned = best_threshold(curve, self.settings.beta)

    def threshold(self, rows: int = 1) -> float:
        """The lowest score that alerts in a batch of so many rows; under the cost policy, the lowest expected loss."""
        match self.settings.policy:
            case "fbeta":
                return self._tuned
            case "threshold":
                return self.settings.threshold
            case "cost":
                return self.settings.review_cost
        budget = self.settings.budget
        correction = self._overspent / max(2 * rows, BUDGET_CATCH_UP / budget)
        share = min(budget - correction, BUDGET_PEAK * budget, 1)
        return float(np.quantile(self._recent, 1 - share)) if share > 0 and len(self._recent) else np.inf

    def decide(self, key: np.ndarray, scores: Scores, amount: np.ndarray) -> Decisions:
        measure = scores.score
        if self.settings.policy == "cost":
            # A refund puts as much at stake as a payment. Without an amount, only the score can decide.
            by_score = np.where(scores.score >= self._tuned, np.inf, -np.inf)
            measure = np.where(np.isnan(amount), by_score, scores.score * np.abs(amount))
        elif self.settings.policy == "budget":
            measure = _untied(key, scores.score)
        alert = measure >= self.threshold(len(key))
        # A budget needs only a ranking, which there is from the start. It is too rough to block by.
        if self.settings.policy == "budget":
            # The threshold is of earlier scores, and a whole batch can lie above them, as after a refresh.
            most = BUDGET_CATCH_UP + int(BUDGET_PEAK * self.settings.budget * len(key))
            alert[np.argsort(-measure)[most:]] = False
        else:
            alert &= ~scores.warming_up
        action, pass_probability = self.blocker.act(
            key, np.where(scores.warming_up, -np.inf, scores.score), alert
        )
        return Decisions(action, pass_probability, np.full(len(key), Ruling.NONE, np.int8))

    def record(self, key: np.ndarray, scores: Scores, decisions: Decisions) -> None:
        """Follow the traffic, whichever worker decided on it."""
        if self.settings.policy == "budget":
            budget = self.settings.budget
            kept = int(min(BUDGET_ALERTS / budget, BUDGET_ROWS))
            self._recent = np.append(self._recent, _untied(key, scores.score))[-kept:]
            self._overspent += decisions.alert.sum() - budget * len(key)

    def state(self) -> StateDict:
        return {"tuned": self._tuned, "recent": self._recent, "overspent": self._overspent}

    def restore(self, state: StateDict) -> None:
        self._tuned = state["tuned"]
        self._recent = state["recent"]
        self._overspent = state["overspent"]


def _untied(key: np.ndarray, score: np.ndarray) -> np.ndarray:
    return score * (1 + 1e-9 * draws(key, _TIES))
