"""Matching the classes of several stores by name."""

import difflib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from micdrop.config import IGNORE, Class, Config
from micdrop.errors import InputError, first_few

if TYPE_CHECKING:
    from micdrop.inference.card import Card

Renames = Mapping[str, str | None]  # from a store's name for a class to the model's; None ignores


class Legend(Config):
    """What a model's train ids mean. Its masks carry this, so that they score as it does."""

    classes: tuple[str, ...]
    renames: dict[str, str | None] = {}  # noqa: RUF012 (pydantic copies it)
    left_out: tuple[str, ...] = ()  # of the mean score

    @classmethod
    def of(cls, card: "Card") -> "Legend":
        names = tuple(entry.name for entry in card.classes)
        return cls(classes=names, renames=card.rename_classes, left_out=card.left_out)

    def table(self, theirs: Sequence[Class], origin: object) -> np.ndarray:
        ours = [Class(name=name) for name in self.classes]
        return class_table(theirs, ours, self.renames, origin)

    def unscored(self, tables: Sequence[np.ndarray], skip: Sequence[str]) -> list[str]:
        """The classes left out of the mean. One that the labels do not know could only score 0."""
        known = np.array(tables)
        undeclared = [name for index, name in enumerate(self.classes) if index not in known]
        return list(dict.fromkeys([*self.left_out, *undeclared, *skip]))


def union(lists: Iterable[Sequence[Class]], renames: Renames) -> tuple[Class, ...]:
    """Each class of any list once, in the order in which they first appear."""
    classes: dict[str, Class] = {}
    for entries in lists:
        for entry in entries:
            if name := renames.get(entry.name, entry.name):
                classes.setdefault(name, entry.replace(name=name))
    return tuple(classes.values())


def class_table(
    theirs: Sequence[Class], ours: Sequence[Class], renames: Renames, origin: object
) -> np.ndarray:
    """(256,) uint8 from the train ids of `origin` to a model's."""
    ids = {entry.name: index for index, entry in enumerate(ours)}
    names = [renames.get(entry.name, entry.name) for entry in theirs]
    if strange := [name for name in names if name and name not in ids]:
        spare = [name for name in ids if name not in names]
        guesses = {name: _likest(name, spare) for name in strange}
        raise InputError(
            f"{origin} has classes that the model cannot learn from its source: "
            f"{first_few(strange)}. The source's are {', '.join(ids)}. Classes match by name: "
            "rename them in the data set file, or in the training manifest, where null ignores "
            f"one. Check this guess:\n  rename_classes: {json.dumps(guesses, ensure_ascii=False)}"
        )
    table = np.full(256, IGNORE, np.uint8)
    table[: len(theirs)] = [ids[name] if name else IGNORE for name in names]
    return table


def _likest(name: str, candidates: Sequence[str]) -> str | None:
    return next(iter(difflib.get_close_matches(name, candidates, n=1, cutoff=0)), None)
