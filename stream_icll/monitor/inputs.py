"""Watch the inputs for columns whose level, or share of missing values, leaves its usual range."""

from dataclasses import dataclass, field, replace
from typing import Self

import msgspec
import numpy as np

from stream_icll.columns import Columns, widen
from stream_icll.durations import DAY, HOUR
from stream_icll.monitor.incidents import Change
from stream_icll.monitor.observations import Probe
from stream_icll.monitor.series import WEEK
from stream_icll.serialization import StateDict

BLOCK_SAMPLES, BLOCK_TIME = 256, HOUR
FEWEST_BLOCKS, MOST_BLOCKS = 8, 360
LEVEL_MARGIN = 0.25  # standard deviations
MISSING_MARGIN = 0.1


@dataclass
class Blocks(Columns):
    """Consecutive stretches of the stream, summarised by column."""

    start: np.ndarray
    end: np.ndarray
    calm: np.ndarray
    level: np.ndarray
    spread: np.ndarray
    present: np.ndarray

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros(0), np.zeros(0), np.zeros(0, bool), *np.zeros((3, 0, 0), np.float32))


@dataclass
class InputWatch:
    blocks: Blocks = field(default_factory=Blocks.none)
    # The block being filled: by column, the count of values, their sum and their sum of squares.
    sums: np.ndarray = field(default_factory=lambda: np.zeros((3, 0)))
    samples: int = 0
    began: float | None = None
    suspects: list[int] = field(default_factory=list)  # columns that were out of range in the last block
    change: Change | None = None

    def state(self) -> StateDict:
        # Blocks are replaced and never written to, so a state can share them.
        rest = {"sums": self.sums.copy(), "blocks": vars(self.blocks).copy()}
        return vars(self) | rest | {"change": msgspec.to_builtins(self.change)}

    @classmethod
    def restore(cls, state: StateDict) -> Self:
        rest = {"sums": state["sums"].copy(), "blocks": Blocks(**state["blocks"])}
        rest["change"] = msgspec.convert(state["change"], Change | None)
        return cls(**state | rest)

    def check(self, probe: Probe, now: float) -> Change | None:
        if not len(probe.time):
            return None
        self._add(probe.values)
        self.began = min(now, float(np.median(probe.time)) if self.began is None else self.began)
        if self.samples < BLOCK_SAMPLES or now - self.began < BLOCK_TIME:
            return None
        block, counts = self._close(self.began, now)
        suspects = self._out_of_range(block, counts)
        # One odd block is forgiven, going in and coming out.
        moved = [probe.columns[column] for column in suspects if column in self.suspects]
        quiet = not suspects and not self.suspects
        block.calm[:], self.suspects = not suspects, suspects
        blocks = Blocks.concat([self.blocks, block])[-MOST_BLOCKS:]
        self.blocks = blocks[min(blocks.end.searchsorted(now - 5 * WEEK), max(len(blocks) - 32, 0)) :]
        if moved or self.change:
            return self._report(
                self.change or Change("input_shift", float(blocks.start[-2]), now), moved, quiet
            )
        return None

    def _add(self, values: np.ndarray) -> None:
        present = np.isfinite(values)
        # On a log-like scale no outlier can move a mean, and amounts shift by their ratio.
        scaled = np.arcsinh(np.where(present, values, 0)).astype(float)
        self.sums = np.pad(self.sums, [(0, 0), (0, max(values.shape[1] - self.sums.shape[1], 0))])
        self.sums[:, : values.shape[1]] += present.sum(axis=0), scaled.sum(axis=0), (scaled**2).sum(axis=0)
        self.samples += len(values)

    def _close(self, start: float, end: float) -> tuple[Blocks, np.ndarray]:
        counts = self.sums[0]
        level, square = self.sums[1:] / np.where(counts >= 30, counts, np.nan)
        spread = np.sqrt(np.maximum(square - level**2, 0))
        summary = np.array([[level], [spread], [counts / self.samples]], np.float32)
        self.sums, self.samples, self.began = np.zeros_like(self.sums), 0, end
        return Blocks(np.array([start]), np.array([end]), np.ones(1, bool), *summary), counts

    def _out_of_range(self, block: Blocks, counts: np.ndarray) -> list[int]:
        """The range spans the calm past, and so its rhythm; what also happened a week ago is rhythm too."""
        past, start, end = self.blocks, block.start[0], block.end[0]
        if len(past) < FEWEST_BLOCKS or start - past.start[0] < DAY:
            return []
        week_ago = (past.end > start - WEEK - HOUR) & (past.start < end - WEEK + HOUR)
        # Until a weekend has been seen, only a gross shift can be told from one.
        caution = 1 if start - past.start[0] > WEEK else 3
        usual = past[past.calm | week_ago]
        if not len(usual):
            return []
        level, spread, present = (
            widen(each, len(counts)) for each in (usual.level, usual.spread, usual.present)
        )
        noise = np.maximum(LEVEL_MARGIN, 4 / np.sqrt(np.maximum(counts, 1)))
        margin = noise * np.fmax(np.fmax.reduce(spread[-FEWEST_BLOCKS:]), block.spread[0])
        margin += 1e-3 * np.abs(block.level[0]) + 1e-6  # a constant column has no spread to hide rounding
        excess = np.fmax(
            _excess(block.level[0], level) / margin,
            _excess(block.present[0], np.nan_to_num(present)) / MISSING_MARGIN,
        )
        return [int(column) for column in np.argsort(-excess, kind="stable") if excess[column] > caution]

    def _report(self, change: Change, moved: list[str], quiet: bool) -> Change:
        now, during = float(self.blocks.end[-1]), self.blocks.start >= change.start
        self.change = change = replace(
            change, seen=now, columns=tuple(dict.fromkeys([*change.columns, *moved]))
        )
        lasted = now - change.start >= WEEK - 2 * HOUR and during.sum() >= FEWEST_BLOCKS
        if not quiet and not lasted:
            return change
        self.change, self.suspects = None, []
        if lasted:
            self.blocks = replace(self.blocks, calm=self.blocks.calm | during)
        return replace(change, end=now if lasted else float(self.blocks.start[-2]), settled=bool(lasted))


def _excess(value: np.ndarray, history: np.ndarray) -> np.ndarray:
    """How far a value lies outside its history's range, widened so that a steady trend stays inside."""
    low, high = np.fmin.reduce(history), np.fmax.reduce(history)
    return np.maximum(low - value, value - high) - (high - low) / 4
