class UserError(Exception):
    """Something the user can put right. The message names the cause and the fix, in one or two lines."""
