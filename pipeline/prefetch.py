"""Overlapping reading with computing."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def ahead(
    function: Callable[[A], B], items: Iterable[A], threads: int = 2, lead: int = 2
) -> Iterator[B]:
    """`map` on threads, in order, and never far ahead of its consumer."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[B]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > max(lead, threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
