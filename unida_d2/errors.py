"""Errors that the user can mend. The command line prints them as one line."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager


class UserError(Exception):
    """Bad input or settings. The message names the file or key, and the cause."""


def check_choice(key: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise UserError(f"{key}: {value!r} is not one of {', '.join(choices)}")


@contextmanager
def blame(subject: object, *kinds: type[Exception]) -> Iterator[None]:
    """Report a library's errors of these kinds as the fault of `subject`, on one line."""
    try:
        yield
    except kinds as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise UserError(f"{subject}: {cause or type(error).__name__}") from error
