"""The errors that farm explains to its user instead of showing a traceback."""


class FarmError(Exception):
    """Something was refused, or could not be done. The text gives the cause and the remedy."""


class BadInput(FarmError):
    """What was sent or typed is wrong in itself."""


class NotFound(FarmError):
    pass


class Refusal(FarmError):
    """What was asked for cannot be done as things stand, and nothing was recorded."""


class NotLeading(FarmError):
    """Worth asking again in a moment."""


class Unfit(FarmError):
    """A server answers, but cannot carry a farm."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}; {remedy}")
        self.cause, self.remedy = cause, remedy
