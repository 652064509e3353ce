"""The one error that is the user's to fix."""


class InputError(Exception):
    """Bad input. The message names the field, the cause and the cure, and is shown with no traceback."""
