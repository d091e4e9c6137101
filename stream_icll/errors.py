class UserError(Exception):
    """Something the user can put right. The message names the cause and the fix, in one or two lines."""


class Setback(UserError):
    """A failure that may pass. The service goes back to its last commit and tries again; other commands stop."""


class Outdated(Setback):
    """What is in memory can no longer be carried forward, and has to be recovered anew."""


class Reconnect(Setback):
    """The topics or their offsets have changed, and the service has to connect anew to follow them."""


class StorageError(Setback):
    """The state's database or disk has failed."""


class BrokerError(Setback):
    """Kafka or the schema registry has failed, or refuses."""
