"""Errors that the user can fix. The command line prints them as one line."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache


class UserError(Exception):
    """Bad input or settings. The message names the file or key, and the cause."""


IMPORT_HINT = "; for one of your own, pass its file as --import FILE"


def check_choice(key: str, value: object, choices: Collection[str], hint: str = "") -> None:
    if value not in choices:
        raise UserError(f"{key}: {value!r} is not one of {', '.join(choices)}{hint}")


@contextmanager
def as_user_error(subject: object, *kinds: type[Exception]) -> Iterator[None]:
    """Turn errors of these kinds into a one-line `UserError` that names `subject`."""
    try:
        yield
    except kinds as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise UserError(f"{subject}: {cause or type(error).__name__}") from error


# Takes a problem with one file. If it returns, the work goes on without that file.
ErrorHandler = Callable[[UserError], None]


def raise_error(problem: UserError) -> None:
    """The `ErrorHandler` that stops at the first problem."""
    raise problem


@contextmanager
def handle_errors(report: ErrorHandler) -> Iterator[None]:
    """Pass a `UserError` in this block to `report`, and continue after the block."""
    try:
        yield
    except UserError as problem:
        report(problem)


@cache
def log_once(message: str, level: int = logging.INFO) -> None:
    """Log a message once per process, however often its cause recurs."""
    logging.getLogger(__name__).log(level, "%s", message)
