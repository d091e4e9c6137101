"""The product's commands, as processes."""

import signal
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.rig.waiting import free_port, until

COMMAND = [sys.executable, "-m", "stream_icll"]


def kafka_options(**options):
    """As flags. Either client takes either spelling of a name."""
    return [word for name, value in options.items() for word in ("--kafka-option", f"{name}={value}")]


QUICK_GROUP = kafka_options(session_timeout_ms=6_000, heartbeat_interval_ms=500)


def run(*arguments, timeout=150, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


class Serving:
    """`stream-icll serve`, as a process."""

    def __init__(self, *arguments, **options):
        self.port, self._log = free_port(), tempfile.NamedTemporaryFile("a+")  # noqa: SIM115
        command = [*COMMAND, "serve", "--http", f"127.0.0.1:{self.port}", *map(str, arguments)]
        self.process = subprocess.Popen(command, stderr=self._log, **options)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.kill()
        if failure:
            print(self.log()[-5_000:])
        self._log.close()

    def log(self):
        return Path(self._log.name).read_text()

    def says(self, text, times=1):
        until(lambda: self.log().count(text) >= times or self._died(), what=f"{text!r} in the log")

    def is_ready(self):
        return bool(self.get("/readyz") or self._died())

    def count_partitions(self):
        """Those that it last said it reads."""
        return self.log().rpartition("Reading ")[2].partition("\n")[0].count("[")

    def get(self, path):
        """The body, or None unless the answer is a success."""
        with (
            suppress(OSError),
            urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=30) as response,
        ):
            return response.read().decode()
        return None

    def metrics(self):
        pairs = (line.rsplit(" ", 1) for line in (self.get("/metrics") or "").splitlines() if line[0] != "#")
        return {
            name.removeprefix("stream_icll_").removesuffix("_total"): float(value) for name, value in pairs
        }

    def reaches(self, metric, least, seconds=90):
        until(
            lambda: self.metrics().get(metric, 0) >= least or self._died(),
            seconds,
            f"{metric} to reach {least}",
        )

    def _died(self):
        assert self.process.poll() is None, "the service has stopped"

    @contextmanager
    def suspended(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()
