"""Which alerts are blocked, and which of those are let through to find out what blocking achieves."""

import numpy as np

from stream_icll.hashing import draws
from stream_icll.schema.actions import Action, unblocked_action
from stream_icll.schema.encoder import Encoder
from stream_icll.settings import AlertSettings

_HOLD_OUT = 9  # salt of the draw


class Blocker:
    """Turns alerts into actions. Its draw depends on a transaction's id and the state's secret alone."""

    def __init__(self, settings: AlertSettings, encoder: Encoder, seed: int) -> None:
        self.settings = settings
        self._encoder = encoder
        self._seed = seed

    def act(self, key: np.ndarray, score: np.ndarray, alert: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each transaction's action, and the probability that it had of not being blocked."""
        action = unblocked_action(alert)
        pass_probability = np.ones(len(key), np.float32)
        if self.settings.block_above is None:
            return action, pass_probability
        over = np.flatnonzero(alert & (score >= self.settings.block_above))
        held_out = self._draws(key[over]) < self.settings.holdout
        action[over] = np.where(held_out, Action.HOLD_OUT, Action.BLOCK)
        pass_probability[over] = self.settings.holdout
        return action, pass_probability

    def _draws(self, keys: np.ndarray) -> np.ndarray:
        # Anyone can work out an id's key, and could then choose an id that passes.
        secret_keys = self._encoder.hash(f"hold-out {self._seed}", list(map(str, keys.tolist())))
        return draws(secret_keys, _HOLD_OUT)
