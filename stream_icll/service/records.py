"""What the service has stored of single transactions, for the API and the dashboard."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stream_icll.errors import RetryableError, Unavailable
from stream_icll.processor import Processor
from stream_icll.service.session import Session
from stream_icll.state.lookup import Explanation, ReviewPage, look_up, open_reviews


class StoredRecords:
    """`Records`, read between the steps of whichever session is current."""

    def __init__(self, session: Callable[[], Session | None]) -> None:
        self._session = session

    def explain(self, transaction_id: str) -> Explanation | None:
        with self._locked() as processor, processor.stored() as store:
            return look_up(store, transaction_id, processor.encoder.roles, processor.detector.clock)

    def reviews(self, after: tuple[float, int]) -> ReviewPage:
        with self._locked() as processor, processor.stored() as store:
            return open_reviews(store, after, processor.encoder.roles, processor.detector.clock)

    @contextmanager
    def _locked(self) -> Iterator[Processor]:
        session = self._session()
        if session is None:
            raise Unavailable("The service is starting")
        try:
            with session.locked() as processor:
                yield processor
        except RetryableError as failure:
            raise Unavailable(str(failure)) from failure
