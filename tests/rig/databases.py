"""PostgreSQL, and PgBouncer in front of it."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from tests.rig.waiting import free_port, is_listening, until

USER = "postgres" if os.geteuid() == 0 else None  # neither runs as root


@contextmanager
def _folder():
    with tempfile.TemporaryDirectory() as folder:
        if USER:
            shutil.chown(folder, USER)
        yield Path(folder)


def find_postgres():
    found = [
        *filter(None, [shutil.which("initdb")]),
        *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")),
    ]
    return Path(found[-1]).resolve().parent if found else None


def find_pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


@contextmanager
def postgres():
    """Yields a new server's URL."""
    programs = find_postgres()
    port = free_port()
    with _folder() as folder:
        quiet = {"user": USER, "cwd": folder, "stdout": subprocess.DEVNULL, "check": True}
        subprocess.run([programs / "initdb", "-D", folder, "-U", "icll", "-A", "trust", "--no-sync"], **quiet)
        options = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_wal_size=4GB"
        subprocess.run([programs / "pg_ctl", "start", "-w", "-D", folder, "-o", options], **quiet)
        try:
            yield f"postgresql://icll@127.0.0.1:{port}/postgres"
        finally:
            subprocess.run([programs / "pg_ctl", "stop", "-m", "immediate", "-D", folder], **quiet)


@contextmanager
def pgbouncer(url, connections):
    """Yields the URL of a pool in transaction mode, whose clients take turns on so many server connections."""
    server = urlsplit(url)
    port = free_port()
    with _folder() as folder:
        (folder / "users").write_text(f'"{server.username}" ""\n')
        (folder / "pool.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {folder / 'users'}\n"
            f"pool_mode = transaction\ndefault_pool_size = {connections}\nserver_round_robin = 1\n"
        )
        with subprocess.Popen([find_pgbouncer(), "--quiet", folder / "pool.ini"], user=USER) as pool:
            try:
                until(lambda: is_listening(port), what="PgBouncer")
                yield url.replace(f":{server.port}/", f":{port}/")
            finally:
                pool.kill()
