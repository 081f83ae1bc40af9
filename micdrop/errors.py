"""The error that users see, and helpers for wording it."""

import difflib
import importlib
import logging
from collections.abc import Iterable, Mapping
from functools import cache
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """Something the user can mend. The message names the file or key, and the cure."""


def first_few(items: Iterable[object], count: int = 5) -> str:
    names = [str(item) for item in items]
    more = f" and {len(names) - count} more" if len(names) > count else ""
    return ", ".join(names[:count]) + more


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is not among the `known` ones, and which is nearest."""
    known = list(known)
    nearest = difflib.get_close_matches(name, known, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return f"Unknown {kind} '{name}'.{hint} Known: {', '.join(known)}."


def look_up(table: Mapping[str, T], name: str, kind: str) -> T:
    if name not in table:
        raise InputError(unknown(kind, name, table))
    return table[name]


def refuse_newer(found: int, known: int, origin: object) -> None:
    """Stop at a file whose format version is from a later release."""
    if found > known:
        raise InputError(f"{origin} was written by a newer MICDrop. Upgrade to open it.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {module}. In MICDrop's folder, run: pip install '.[{extra}]'"
        ) from error


@cache
def warn_once(message: str) -> None:
    """However many phases or frames meet its cause."""
    logging.getLogger("micdrop").warning(message)
