"""What the API and the pages need of the service."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from stream_icll.state.lookup import Explanation, ReviewPage

Kind = Literal["transactions", "labels"]


class Submission(NamedTuple):
    """One request's messages, each as it would come from Kafka."""

    kind: Kind
    messages: list[bytes]
    received: float  # by the monotonic clock


class Refusal(NamedTuple):
    """Why nothing of a submission was taken: its first unreadable message, counted from 0."""

    item: int
    reason: str


Reply = list[bytes] | Refusal  # a score for each transaction, and nothing for labels


class Desk(Protocol):
    """Its methods block. `answer` raises `Unavailable` when it cannot be served."""

    def is_ready(self) -> bool: ...

    def answer(self, submissions: Sequence[Submission]) -> list[Reply]:
        """Take them in one step, and return once that is durable."""

    def settle(self) -> None:
        """Do what is due between steps, once the replies are on their way."""


class Records(Protocol):
    """Single transactions, whether or not the API is on. Its methods block, and may raise `Unavailable`."""

    def explain(self, transaction_id: str) -> Explanation | None: ...

    def reviews(self, after: tuple[float, int]) -> ReviewPage: ...
