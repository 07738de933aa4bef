"""The ways in which a call to the API server fails. Importing these loads no client."""


class KubeError(Exception):
    """`str()` never holds text from a reply, so it may be logged."""

    detail = ""
    """More about the cause, for the log alone."""


class ConfigError(KubeError):
    """There are no usable credentials."""


class ApiUnreachable(KubeError):
    """No complete answer came."""


class BadReply(KubeError):
    """The answer is not what was asked for."""


class ApiReplyTooLarge(KubeError):
    """The answer is past the caller's limit."""


class ApiError(KubeError):
    """The API server answered with an error. `message` is its own text, which may quote objects."""

    def __init__(self, status: int, reason: str = "", message: str = "", body: bytes = b"") -> None:
        super().__init__(f"the API server answered {status}")
        self.status = status
        self.reason = reason
        self.message = message
        self.body = body
        """Its beginning, for an answer that is no Status."""
