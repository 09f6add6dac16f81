"""The errors that Reefline raises on purpose. Their messages are written for the user."""


class ReeflineError(Exception):
    """The command line prints the message and exits with 1."""


class SettingsError(ReeflineError):
    """A flag, variable or configuration file is wrong. The command line exits with 2."""


class StoreError(ReeflineError):
    """The state folder or the shared store could not be read or written."""
