"""Output folders: one writer at a time, and nothing of another's overwritten."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from micdrop.errors import InputError


@contextmanager
def claim(folder: Path, kind: str, *markers: str) -> Iterator[None]:
    """Lock `folder`, which must be new, empty, or hold one of the files `markers`.

    The lock dies with its process. A folder that is still empty afterwards is removed.
    """
    ours = any((folder / marker).exists() for marker in markers)
    if folder.exists() and not ours and (folder.is_file() or _used(folder)):
        raise InputError(f"{folder} exists and is not a {kind}. Choose another --out.")
    new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another process is writing the {kind} {folder}. Wait for it.") from None
    try:
        yield
    finally:
        lock.release()
        if new and {path.name for path in folder.iterdir()} <= {".lock"}:
            (folder / ".lock").unlink(missing_ok=True)
            folder.rmdir()


def _used(folder: Path) -> bool:
    return any(not path.name.startswith(".") for path in folder.iterdir())
