"""Progress and notes, both on stderr."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

log = logging.getLogger("micdrop")


def bar(items: Iterable[Any] | None = None, **options: Any) -> Any:
    """A progress bar. In a log file it writes every half minute, and passing ones not at all."""
    watched = sys.stderr.isatty()
    return tqdm(
        items,
        disable=not log.isEnabledFor(logging.INFO) or not (watched or options.get("leave", True)),
        mininterval=0.2 if watched else 30,
        maxinterval=60,
        dynamic_ncols=True,
        **options,
    )
