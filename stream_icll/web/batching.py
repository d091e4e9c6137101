"""Requests that arrive together are scored together, since a step costs much the same for one row as for dozens."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor

from stream_icll.errors import Unavailable
from stream_icll.web.desk import Desk, Reply, Submission

# In messages.
LARGEST_STEP = 2_000
MOST_WAITING = 5_000


class Batcher:
    """The queue before a desk, which works on a thread of its own. No request waits for others to join it."""

    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._thread = ThreadPoolExecutor(1, "answers")
        self._queue: deque[tuple[Submission, asyncio.Future[Reply]]] = deque()
        self._waiting = 0  # messages
        self._working: asyncio.Task[None] | None = None

    def submit(self, submission: Submission) -> asyncio.Future[Reply]:
        """One that is cancelled before its step begins is not taken."""
        if self._waiting + len(submission.messages) > MOST_WAITING:
            raise Unavailable(f"Overloaded: no more than {MOST_WAITING:,} messages may wait")
        reply = asyncio.get_running_loop().create_future()
        self._queue.append((submission, reply))
        self._waiting += len(submission.messages)
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work())
        return reply

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while taken := self._take():
            replies = loop.run_in_executor(self._thread, self._desk.answer, [each for each, _ in taken])
            await asyncio.wait([replies])
            for at, (_, reply) in enumerate(taken):
                if reply.cancelled():
                    continue
                if failure := replies.exception():
                    reply.set_exception(failure)
                else:
                    reply.set_result(replies.result()[at])
            await loop.run_in_executor(self._thread, self._desk.settle)

    def _take(self) -> list[tuple[Submission, asyncio.Future[Reply]]]:
        taken = []
        messages = 0
        while self._queue and messages < LARGEST_STEP:
            submission, reply = self._queue.popleft()
            self._waiting -= len(submission.messages)
            if not reply.cancelled():
                taken.append((submission, reply))
                messages += len(submission.messages)
        return taken
