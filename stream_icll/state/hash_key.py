"""The secret that values are hashed with. Whoever has it and a state can try every card number, so they are apart."""

import logging
import secrets
from hashlib import blake2b, scrypt
from pathlib import Path

from stream_icll.errors import UserError
from stream_icll.state.durable import write_durably
from stream_icll.state.formats import Metadata
from stream_icll.state.storage import KEY_FILE, Storage

log = logging.getLogger(__name__)

STILL_STORED = (
    "The hash key is stored in this database, so a dump of it gives up card numbers. Set STREAM_ICLL_HASH_KEY to"
    " what `SELECT document::json->>'key' FROM icll_metadata` gives, and it is taken out"
)


def agree_key(storage: Storage, given: str | None) -> bytes:
    """The user's key, or else the one in the state's directory, which is made for a new state."""
    file = storage.folder / KEY_FILE if storage.folder else None
    with storage.database.transaction(), storage.metadata.amended() as metadata:
        stored = metadata.key
        key = given or stored or _read(file) or _make(metadata, file)
        secret = _checked(metadata, key, bool(given), file)
        if stored and file:
            write_durably(file, [stored.encode()])
        if file or given:
            metadata.key = None
    if metadata.key:
        # Workers share no disk on which it could be put, and to lose it is to lose every history.
        log.warning(STILL_STORED)
    elif stored:
        storage.database.wipe_free_space()
    return secret


def _read(file: Path | None) -> str | None:
    return file.read_text("utf-8-sig", "replace").strip() if file and file.exists() else None


def _make(metadata: Metadata, file: Path | None) -> str:
    if metadata.key_check:
        put_back = f", or put its {KEY_FILE} back as {file}" if file else ""
        raise UserError(
            f"This state's hash key is kept apart from it; set STREAM_ICLL_HASH_KEY to it{put_back}"
        )
    if not file:
        raise UserError(
            "A shared state needs a secret that stays out of its database. Set STREAM_ICLL_HASH_KEY, alike for"
            " every worker, to what `openssl rand -hex 32` gives, and keep it"
        )
    key = secrets.token_hex(32)
    write_durably(file, [key.encode()])
    return key


def _checked(metadata: Metadata, key: str, is_given: bool, file: Path | None) -> bytes:
    secret = scrypt(key.encode(), salt=b"stream-icll", n=2**14, r=8, p=1, dklen=32)
    check = blake2b(key=secret, digest_size=8).hexdigest()
    if metadata.key_check not in (None, check):
        has_own = is_given and (metadata.key or _read(file))
        advice = "leave it out" if has_own else "give the one that it was made with"
        raise UserError(f"The hash key is not this state's, so no card would be recognised; {advice}")
    metadata.key_check = check
    return secret
