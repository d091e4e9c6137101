"""Watch the inputs for columns whose level, or share of missing values, leaves its usual range."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from stream_icll.columns import widen
from stream_icll.durations import DAY, HOUR
from stream_icll.monitor.incidents import Change
from stream_icll.monitor.input_windows import InputWindows, OpenWindow
from stream_icll.monitor.observations import Probe
from stream_icll.monitor.series import WEEK
from stream_icll.serialization import StateDict

# A window closes when it has both.
WINDOW_SAMPLES = 256  # for a standard error of a sixteenth of a standard deviation
WINDOW_TIME = HOUR  # so that a fast stream's windows still reach back over weeks

MIN_WINDOWS = 8  # fewer make too narrow a range to judge by
MAX_WINDOWS = 360  # bounds the state, and holds two weeks of hourly windows
HISTORY_TIME = 5 * WEEK  # older windows are dropped, so that the range follows the stream
ALWAYS_KEPT_WINDOWS = 32  # however old, so that a slow or paused stream keeps a range
SETTLE_TIME = WEEK - 2 * HOUR  # just short of when a shift would begin to excuse itself as weekly

# How far beyond its range an input must be.
MEAN_MARGIN = 0.25  # standard deviations: a smaller shift is not worth an incident, however sure
NOISE_MARGIN = 4  # standard errors, which is the wider margin for an input that is mostly missing
RELATIVE_ROUNDING = 1e-3  # these two stand in for the spread of a constant input, which has none
ABSOLUTE_ROUNDING = 1e-6
MISSING_MARGIN = 0.1  # in the share of values present: over three standard errors of a window's share
TREND_MARGIN = 0.25  # of the range's own width, so that a steady trend stays inside
FIRST_WEEK_MARGINS = 3  # until a weekend has been seen, only a gross shift can be told from one


@dataclass
class InputShiftDetector:
    """Compares each window of sampled inputs with the range of earlier ones.

    One odd window is forgiven: a shift begins with two in a row out of range, and ends with two in range.
    """

    windows: InputWindows = field(default_factory=InputWindows.empty)
    open_window: OpenWindow = field(default_factory=OpenWindow)
    out_of_range: list[int] = field(default_factory=list)  # the columns that were, in the last window
    change: Change | None = None  # the one under way

    def check(self, probe: Probe, now: float) -> Change | None:
        """Add a sample. If that closes a window, return the shift under way or just ended."""
        if not len(probe.time):
            return None
        window = self.open_window
        window.add(probe.values)
        if window.start is None:
            window.start = float(np.median(probe.time))
        window.start = min(now, window.start)
        if window.samples < WINDOW_SAMPLES or now - window.start < WINDOW_TIME:
            return None

        out_before = self.out_of_range
        self._close_window(now)
        shifted = [probe.columns[column] for column in self.out_of_range if column in out_before]
        if not shifted and not self.change:
            return None
        change = self.change or Change("input_shift", start=self._previous_start(), observed_until=now)
        return self._follow(change, shifted, back_in_range=not self.out_of_range and not out_before)

    def state(self) -> StateDict:
        return {
            "blocks": self.windows.state(),
            "sums": self.open_window.moments.copy(),
            "samples": self.open_window.samples,
            "began": self.open_window.start,
            "suspects": list(self.out_of_range),
            "change": self.change.state() if self.change else None,
        }

    @classmethod
    def restore(cls, state: StateDict) -> Self:
        return cls(
            windows=InputWindows.restore(state["blocks"]),
            open_window=OpenWindow(
                start=state["began"], samples=state["samples"], moments=state["sums"].copy()
            ),
            out_of_range=list(state["suspects"]),
            change=Change.restore(state["change"]) if state["change"] else None,
        )

    def _close_window(self, now: float) -> None:
        """Judge the open window, and add it to the history."""
        window = self.open_window.summary(end=now)
        self.out_of_range = _columns_out_of_range(window, self.open_window.counts, self.windows)
        self.open_window = self.open_window.following(start=now)

        window = replace(window, in_baseline=np.array([not self.out_of_range]))
        windows = InputWindows.concat([self.windows, window])[-MAX_WINDOWS:]
        expired = int(windows.end.searchsorted(now - HISTORY_TIME))
        spare = max(len(windows) - ALWAYS_KEPT_WINDOWS, 0)
        self.windows = windows[min(expired, spare) :]

    def _previous_start(self) -> float:
        """The start of the first of the two windows that begin or end a shift."""
        return float(self.windows.start[-2])

    def _follow(self, change: Change, shifted: list[str], *, back_in_range: bool) -> Change:
        """End the change once the inputs are back, or have stayed long enough to be the new normal."""
        now = float(self.windows.end[-1])
        columns = tuple(dict.fromkeys([*change.columns, *shifted]))
        change = replace(change, observed_until=now, columns=columns)
        during = self.windows.start >= change.start
        settled = now - change.start >= SETTLE_TIME and during.sum() >= MIN_WINDOWS
        if not settled and not back_in_range:
            self.change = change
            return change
        self.change = None
        self.out_of_range = []
        if settled:
            self.windows = replace(self.windows, in_baseline=self.windows.in_baseline | during)
            return replace(change, end=now, settled=True)
        return replace(change, end=self._previous_start())


def _columns_out_of_range(window: InputWindows, counts: np.ndarray, history: InputWindows) -> list[int]:
    """The inputs of one window that lie outside their baseline's range, the furthest first."""
    if len(history) < MIN_WINDOWS:
        return []
    history_time = window.start[0] - history.start[0]
    baseline = _baseline(history, window.start[0], window.end[0])
    if history_time < DAY or not len(baseline):
        return []
    width = len(counts)
    mean_excess = _excess(window.mean[0], widen(baseline.mean, width))
    mean_margin = _mean_margin(window, counts, widen(baseline.std, width))
    # An input that had not appeared yet was wholly missing.
    present_excess = _excess(window.present_share[0], np.nan_to_num(widen(baseline.present_share, width)))
    margins = np.fmax(mean_excess / mean_margin, present_excess / MISSING_MARGIN)
    limit = 1 if history_time > WEEK else FIRST_WEEK_MARGINS
    return [int(column) for column in np.argsort(-margins, kind="stable") if margins[column] > limit]


def _baseline(history: InputWindows, start: float, end: float) -> InputWindows:
    """The normal windows, which span the daily cycle, and those of a week ago: what recurs is seasonal."""
    week_ago = (history.end > start - WEEK - HOUR) & (history.start < end - WEEK + HOUR)
    return history[history.in_baseline | week_ago]


def _mean_margin(window: InputWindows, counts: np.ndarray, baseline_std: np.ndarray) -> np.ndarray:
    """How far each input's mean may lie outside its range."""
    std = np.fmax(np.fmax.reduce(baseline_std[-MIN_WINDOWS:]), window.std[0])
    deviations = np.maximum(MEAN_MARGIN, NOISE_MARGIN / np.sqrt(np.maximum(counts, 1)))
    rounding = RELATIVE_ROUNDING * np.abs(window.mean[0]) + ABSOLUTE_ROUNDING
    return deviations * std + rounding


def _excess(values: np.ndarray, history: np.ndarray) -> np.ndarray:
    """How far each value lies outside the widened range of its history; negative if inside."""
    low = np.fmin.reduce(history)
    high = np.fmax.reduce(history)
    return np.maximum(low - values, values - high) - (high - low) * TREND_MARGIN
