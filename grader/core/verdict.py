"""The ways in which a grade, or a request for one, can end."""

from enum import StrEnum


class Status(StrEnum):
    """In order of precedence: a grade gets the first that applies."""

    ERROR = "error"
    UNSUPPORTED = "unsupported"
    TIMEOUT = "timeout"
    CRASH = "crash"
    VIOLATION = "violation"
    WRONG = "wrong"
    GATE = "gate"
    PASS = "pass"

    @property
    def is_about_the_solution(self) -> bool:
        return self not in (Status.ERROR, Status.UNSUPPORTED)

    @property
    def is_right(self) -> bool:
        """Whether every answer was, whatever the gates say."""
        return self in (Status.PASS, Status.GATE)

    @property
    def exit_code(self) -> int:
        return {Status.PASS: 0, Status.ERROR: 3}.get(self, 1)


class Failure(Exception):
    """Ends a grade with any status but `pass`. The reason is one line; the detail is usually a traceback."""

    def __init__(self, status: Status, reason: str, detail: str = "") -> None:
        super().__init__(status, reason, detail)
        self.status, self.reason, self.detail = status, reason, detail

    def __str__(self) -> str:
        return f"{self.status}: {self.reason}"


class Interrupted(Failure):
    """Something outside the grade seems to have broken it off. It is made once more before the status counts."""


class UsageError(ValueError):
    """The request itself is wrong (an unknown task, no such file), so there is nothing to grade."""


def one_line(error: BaseException) -> str:
    """An exception's type and message, on one line."""
    message = " ".join(str(error).split())
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


class SizeOverBudget(Failure):
    """The emulator would need `excess` times its budget."""

    def __init__(self, reason: str, excess: float) -> None:
        super().__init__(Status.UNSUPPORTED, reason)
        self.excess = excess
