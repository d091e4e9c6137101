"""The failures that are reported to users, and not as a traceback."""


class UserError(Exception):
    """Something the user can put right. The message names the cause and the fix, in one or two lines."""


class DamagedState(UserError):
    """The state's files are not as they were written, so trying again cannot help."""

    def __init__(self, damage: str) -> None:
        super().__init__(
            f"{damage}. Move the state aside, and `stream-icll restore` a backup or start a new one"
        )


class RetryableError(UserError):
    """A failure that may pass. The service goes back to its last commit and tries again; other commands stop."""


class StaleStateError(RetryableError):
    """What is in memory can no longer be carried forward, and has to be recovered anew."""


class Reconnect(RetryableError):
    """The topics or their offsets have changed, and the service has to connect anew to follow them."""


class StorageError(RetryableError):
    """The state's database or disk has failed."""


class BrokerError(RetryableError):
    """Kafka or the schema registry has failed, or refuses."""


class Unavailable(RetryableError):
    """The HTTP API cannot answer now. The same request may be sent again."""
