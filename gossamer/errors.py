"""What Gossamer raises and warns."""

from collections.abc import Collection
from math import inf
from numbers import Integral


class GossamerError(ValueError):
    """Input or settings that cannot be used. The message names the cause."""


class NoRowsError(GossamerError):
    """A file or a table without a single row. As a history, that is no error."""


class TooLittleDataError(GossamerError):
    """A split leaves nothing to fit, or nothing to score."""


class ConvergenceWarning(UserWarning):
    """A fit used up its sweeps before it converged."""


def require_count(name: str, value: object, least: int = 1) -> None:
    """Refuse a setting that is not a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise GossamerError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def require_fraction(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise GossamerError(f"{name} must lie between 0 and 1, not {value!r}.")


def require_positive(name: str, value: float) -> None:
    """Refuse a setting that is not a finite number above 0."""
    if not 0 < value < inf:
        raise GossamerError(f"{name} must be a positive number, not {value!r}.")


def require_nonnegative(name: str, value: float) -> None:
    if not 0 <= value < inf:
        raise GossamerError(f"{name} must be 0 or more, not {value!r}.")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse a setting that is not one of `choices`."""
    if value not in choices:
        listed = ", ".join(repr(choice) for choice in choices)
        raise GossamerError(f"{name} must be one of {listed}, not {value!r}.")
