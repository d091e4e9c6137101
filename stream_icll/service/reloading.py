"""Rules, lists, rates and alert settings, read again while the service runs."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread

from stream_icll.errors import UserError
from stream_icll.features.admission import FIRST_ROWS
from stream_icll.files.rates import read_rates
from stream_icll.rules.files import files_of, read_rules
from stream_icll.service.service import Service
from stream_icll.settings import AlertSettings

log = logging.getLogger(__name__)

# Seconds between looks. A file is read once it has stood still for one, so not while it is written.
INTERVAL = 0.5


@dataclass
class Reloader:
    """While it is entered as a context, it works on a thread of its own, so that scoring waits for no long list.

    `read_settings` gives the alert settings as they now stand in `config` and beyond it. Set `asked` to reload at once.
    """

    service: Service
    read_settings: Callable[[], AlertSettings]
    config: Path | None
    asked: Event

    def __enter__(self) -> None:
        self._files = self._watched(self.service.alerts)
        self._loaded = _stamps(self._files)
        self._names_checked = False
        self._closed = False
        self._thread = Thread(target=self._watch, name="reloader", daemon=True)
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._closed = True
        self.asked.set()
        self._thread.join()

    def _watch(self) -> None:
        earlier = self._loaded
        while True:
            is_asked = self.asked.wait(INTERVAL)
            if self._closed:
                return
            stamps = _stamps(self._files)
            if is_asked or (stamps == earlier and stamps != self._loaded):
                self.asked.clear()
                self._reload()
            elif not self._names_checked:
                self._check_first_rules()
            earlier = stamps

    def _watched(self, alerts: AlertSettings) -> list[Path]:
        return [
            *filter(None, [self.config, self.service.roles.rates]),
            *(files_of(alerts.rules) if alerts.rules else ()),
        ]

    def _reload(self) -> None:
        self._loaded = _stamps(self._files)
        try:
            alerts = self.read_settings()
            # Before they are read, so that a change meanwhile is noticed, and so is the mending of a bad one.
            self._files = self._watched(alerts)
            self._loaded = _stamps(self._files)
            rules = read_rules(alerts.rules)
            self.service.reconfigure(alerts, rules, read_rates(self.service.roles.rates))
        except UserError as problem:
            self._reject(f"{problem}. The earlier rules and alert settings stay in force")
            return
        self.service.metrics.count("reloads")
        self.service.metrics.gauge("settings_ok", 1)
        log.info("Reloaded the alert settings, and %d rules", len(rules.rules))

    def _check_first_rules(self) -> None:
        """A new state has no fields to check names against, until it has seen some rows."""
        processor = self.service.processor
        if processor is None or processor.detector.model.rows < FIRST_ROWS:
            return
        self._names_checked = True
        try:
            processor.check(self.service.alerts, self.service.rules)
        except UserError as problem:
            self._reject(f"{problem}. That name is missing in every transaction")

    def _reject(self, message: str) -> None:
        log.error("%s", message)
        self.service.metrics.gauge("settings_ok", 0)


def _stamps(files: Sequence[Path]) -> list[object]:
    def stamp(path: Path) -> object:
        try:
            status = path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    return list(map(stamp, files))
