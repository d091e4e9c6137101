"""A first run, in which nothing has been compiled."""

import os
import subprocess
import sys

SERVE_AFTER_COMPILING = """
import gc, tempfile, threading, pathlib
from numba.core.dispatcher import Dispatcher
from stream_icll.service.compiling import compile_loops
from stream_icll.settings import ModelSettings, StateSettings
from tests import streams

def compiled():
    loops = [each for each in gc.get_objects() if type(each).__mro__[1:2] == (Dispatcher,)]
    return {(each.__name__, str(signature)) for each in loops for signature in each.signatures}

compile_loops(ModelSettings(), threading.Event())
before = compiled()
rows = streams.payments(days=6)
with tempfile.TemporaryDirectory() as folder:
    state = StateSettings(state_dir=pathlib.Path(folder))
    with streams.InProcess(state, maturity=2 * streams.DAY).running() as service:
        scores = service.live(streams.transactions(rows), streams.labels(rows[rows.fraud == 1]))
        service.feed(streams.transactions(rows[-1:]))
assert scores.alert.any() and len(before) > 15
assert compiled() == before, compiled() - before
"""


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr


def test_a_service_has_nothing_left_to_compile_once_it_reads():
    python(SERVE_AFTER_COMPILING)


def test_it_runs_where_no_cache_can_be_written():
    code = "from stream_icll import hashing; hashing.scramble([1], 2)"
    code += "; assert not hashing._scramble_all.stats.cache_path"
    python(code, NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator", NUMBA_CACHE_DIR="/dev/null/cache")
