"""Ports, and waiting for things to happen."""

import itertools
import random
import socket
import time

# Below the range that the system hands to outgoing connections, which could take a port before it is listened on.
# Each process starts somewhere else in it.
_ports = itertools.cycle(random.sample(range(10_000, 32_000), 22_000))


def free_port():
    return next(port for port in _ports if not is_listening(port))


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def until(condition, seconds=90, what="a condition"):
    """It asks ever less often, since a question may cost more than what is waited for."""
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"gave up waiting for {what}"
        time.sleep(min(0.005 + waited / 5, 0.4))
    return result
