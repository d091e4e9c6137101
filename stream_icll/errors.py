class UserError(Exception):
    """Something the user can put right. The message names the cause and the fix, in one or two lines."""


class Setback(UserError):
    """A failure that may pass. The service goes back to its last commit and tries again; other commands stop."""


class Outdated(Setback):
    """What is in memory can no longer be carried forward, and has to be recovered anew."""


class StorageError(Setback):
    pass


class BrokerError(Setback):
    pass
