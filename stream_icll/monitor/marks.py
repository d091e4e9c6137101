"""The periods in which an operator froze the model, or whose labels a rollback withdrew."""

from dataclasses import dataclass, field
from typing import Any, Literal

MOST_MARKS = 50

MarkKind = Literal["freeze", "rollback"]


@dataclass
class Marks:
    """Each is a dict of its kind, start and end."""

    marks: list[dict[str, Any]] = field(default_factory=list)

    def note(self, kind: MarkKind, start: float, end: float) -> None:
        """Of one step, which took the clock from `start` to `end`."""
        latest = next((each for each in reversed(self.marks) if each["kind"] == kind), None)
        if latest and start <= latest["end"]:
            latest["end"] = max(latest["end"], end)
        else:
            self.marks = [*self.marks, {"kind": kind, "start": start, "end": end}][-MOST_MARKS:]

    def shifted(self, shift: float = 0.0) -> list[dict[str, Any]]:
        return [each | {"start": each["start"] + shift, "end": each["end"] + shift} for each in self.marks]
