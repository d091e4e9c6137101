"""The `serve` command."""

import gc
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import Event, Thread
from typing import TYPE_CHECKING

import click

from stream_icll.cli.options import CONFIG, command, read_again
from stream_icll.errors import UserError
from stream_icll.settings import (
    AlertSettings,
    ApiSettings,
    KafkaSettings,
    ModelSettings,
    MonitorSettings,
    Roles,
    StateSettings,
)

if TYPE_CHECKING:
    from stream_icll.service.service import Service

DEFAULT_HTTP = "127.0.0.1:8080"


@command(
    roles=Roles,
    kafka=KafkaSettings,
    state=StateSettings,
    monitoring=MonitorSettings,
    api=ApiSettings,
    alerts=AlertSettings,
    model=ModelSettings,
)
def serve(
    roles: Roles,
    kafka: KafkaSettings,
    state: StateSettings,
    monitoring: MonitorSettings,
    api: ApiSettings,
    alerts: AlertSettings,
    model: ModelSettings,
) -> None:
    """Score transactions from Kafka and over HTTP, and learn from their labels.

    Rules, lists and alert settings are read again when their files change, and on SIGHUP.
    """
    stop = stop_on_signals()
    reload = _set_on(signal.SIGHUP)
    state.require_one()
    has_kafka = kafka.bootstrap != "off"
    has_api = bool(api.api_token) and monitoring.http != "off"
    if not has_kafka and not has_api:
        raise UserError(
            "--bootstrap off leaves only the HTTP API; set STREAM_ICLL_API_TOKEN, and leave --http on"
        )

    from stream_icll.kafka import client_for
    from stream_icll.service.compiling import compile_loops
    from stream_icll.service.reloading import Reloader
    from stream_icll.service.service import Service
    from stream_icll.state.storage import sole_use

    client = client_for(kafka) if has_kafka else None
    service = Service(client, kafka, state, roles, model, alerts, stop=stop, has_api=has_api)
    context = click.get_current_context()
    reloader = Reloader(service, partial(read_again, context, AlertSettings), context.meta[CONFIG], reload)
    with sole_use(state.state_dir), watched(service, monitoring, api), reloader:
        compile_loops(model, stop)
        if has_api:
            _shorten_collections()
        service.run()


def _shorten_collections() -> None:
    """Requests leave cycles of garbage, and collecting many at once would hold an answer up."""
    gc.freeze()  # what was imported and compiled stays, so it need never be looked at again
    gc.set_threshold(10_000, 20, 20)


def stop_on_signals() -> Event:
    return _set_on(signal.SIGTERM, signal.SIGINT)


def _set_on(*signals: int) -> Event:
    event = Event()
    for number in signals:
        # On a thread, because set() in a handler could deadlock with a wait().
        signal.signal(number, lambda *_: Thread(target=event.set).start())
    return event


@contextmanager
def watched(service: "Service", monitoring: MonitorSettings, api: ApiSettings) -> Iterator[str | None]:
    """Log, and serve the dashboard and the API. Yields their address."""
    import logging

    from stream_icll.monitor import logs
    from stream_icll.web.server import serve_http

    logs.configure(monitoring.log_format)
    log = logging.getLogger(__name__)
    serve_at = partial(
        serve_http,
        monitor=service.monitor,
        metrics=service.metrics,
        desk=service.checkout,
        records=service.records,
        token=api.api_token,
    )
    url = None
    with ExitStack() as stack:
        if monitoring.http != "off":
            try:
                url = stack.enter_context(serve_at(monitoring.http or DEFAULT_HTTP))
            except UserError:
                if monitoring.http or service.checkout:  # its callers have to find it
                    raise
                url = stack.enter_context(serve_at("127.0.0.1:0"))
            log.info("Dashboard at %s%s", url, f", and the API at {url}/v1" if service.checkout else "")
        yield url
