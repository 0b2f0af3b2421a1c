"""When a category is better absorbed than given dummies."""

MANY_LEVELS = 100  # dummies, from which absorbing them is far quicker


class TooManyLevels(ValueError):
    """A `column` has more levels than a design is to hold as dummies."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column
