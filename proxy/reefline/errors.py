"""The errors that Reefline raises on purpose. Their messages are written for the user."""


class ReeflineError(Exception):
    """The command line prints the message and exits with 1."""


class SettingsError(ReeflineError):
    """A flag, variable or configuration file is wrong. The command line exits with 2."""


class StoreError(ReeflineError):
    """The state folder or the shared store could not be read or written."""


def error_location(error: BaseException) -> str:
    """Names an unexpected error by its type and place. Its message may quote a conversation or a credential."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    place = f" in {trace.tb_frame.f_globals.get('__name__')}, line {trace.tb_lineno}" if trace else ""
    return type(error).__name__ + place
