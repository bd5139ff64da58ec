"""User-facing exceptions. Each message is one line with the cause and the fix."""


class NewsstandError(Exception):
    """The base class. The message is displayed verbatim, without a traceback."""


class InvalidInputError(NewsstandError, ValueError):
    """A record, file, parameter or setting is invalid."""


class NotFoundError(NewsstandError):
    """The requested resource does not exist."""


class ConflictError(NewsstandError):
    """The request is well formed, but conflicts with the current state."""


class StoreUnavailableError(NewsstandError):
    """The store did not respond or could not make a write durable. Retrying is safe."""


class StoreDamagedError(StoreUnavailableError):
    """A file of the embedded store is damaged. Retrying succeeds once it is repaired."""


class CorruptDataError(NewsstandError):
    """Stored data is corrupt, or was written by a newer version."""


class UnsupportedFormatError(CorruptDataError):
    """Stored data was written by a newer version, and is left unmodified."""
