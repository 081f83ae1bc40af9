"""File patterns such as "rgb/{id}.*", and the files that they match."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from micdrop.errors import InputError
from micdrop.files import expand
from micdrop.images import FOREIGN_SUFFIXES
from micdrop.pipeline.yaml_files import forward_slashes

PLACEHOLDER = re.compile(r"\{([A-Za-z]\w*)\}")


def normal(text: str) -> str:
    """One spelling for accents, which macOS and editors compose differently."""
    return unicodedata.normalize("NFC", text)


def walk(folder: Path) -> Iterator[str]:
    """The files below `folder`, as relative paths in order, without hidden ones or Mac litter."""
    above = {str(folder): {os.path.realpath(folder)}}
    for parent, folders, names in os.walk(folder, followlinks=True):
        seen, kept = above.pop(parent), []
        for name in sorted(folders):
            path = os.path.join(parent, name)  # noqa: PTH118 (the key that os.walk will give)
            real = os.path.realpath(path)
            if name[0] != "." and name != "__MACOSX" and real not in seen:  # a link may loop
                above[path] = seen | {real}
                kept.append(name)
        folders[:] = kept
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        yield from (prefix + name for name in sorted(names) if name[0] != ".")


def _is_foreign(path: str) -> bool:
    return path.lower().endswith(FOREIGN_SUFFIXES)


class Pattern:
    """{id} spans folders; another {name}, and *, stay within one. A final .* is any usual suffix.

    A file's id is what its placeholders matched, joined by slashes, {id} last. After an
    HDF5 file's name, #key names one of its arrays.
    """

    def __init__(self, text: str, root: Path, suffixes: Sequence[str]) -> None:
        self.text = forward_slashes(normal(text))
        keyed = re.fullmatch(r"(.*\.(?i:h5|hdf5))#(.+)", self.text)
        files, self.key = keyed.groups() if keyed else (self.text, "")
        parts = expand(files).parts
        fixed = next(
            (i for i, part in enumerate(parts) if re.search(r"[{*]", part)), len(parts) - 1
        )
        self.folder = root.joinpath(*parts[:fixed])
        rest = "/".join(parts[fixed:])
        self.is_one_file = not re.search(r"[{*]", rest)
        self.names = sorted(set(PLACEHOLDER.findall(rest)), key=lambda name: (name == "id", name))
        # A mask keeps its image's path from the folder that {id} starts in.
        self.skipped_folders = rest.partition("{")[0].count("/")

        stem, suffix = re.fullmatch(r"(.*?)(\.\w+|\.\*|)", rest, re.DOTALL).groups()  # type: ignore[union-attr]
        endings = suffixes if suffix in ("", ".*") else [suffix]
        expression, used = "", set()
        for index, piece in enumerate(PLACEHOLDER.split(stem)):
            if index % 2 == 0:
                expression += "[^/]*".join(map(re.escape, re.split(r"\*+", piece)))
            elif piece in used:
                expression += f"(?P={piece})"
            else:
                expression += f"(?P<{piece}>{'.+' if piece == 'id' else '[^/]+'})"
                used.add(piece)
        self.expression = re.compile(f"({expression})(?i:{'|'.join(map(re.escape, endings))})")

    def __str__(self) -> str:
        return self.text

    def find(self) -> dict[str, str]:
        """The paths of the matching files by id: text, which a million frames can afford."""
        return {id: f"{self.folder}/{path}" for id, path in self.match(walk(self.folder)).items()}

    def match(self, paths: Iterable[str]) -> dict[str, str]:
        """Those of `paths`, which start in the pattern's folder, that match it, by id."""
        found: dict[str, str] = {}
        for path in paths:
            match = self.expression.fullmatch(normal(path))
            if not match:
                continue
            id = "/".join(match[name] for name in self.names) or match[1]
            # Cameras save a raw file beside each JPEG, and converters keep the original.
            if id not in found or _is_foreign(found[id]):
                found[id] = path
            elif not _is_foreign(path):
                raise InputError(
                    f"{self.folder / found[id]} and {self.folder / path} both have the id '{id}' "
                    f"under the pattern {self}. Remove one, or make the pattern stricter."
                )
        return found

    def mask_name(self, image: Path) -> Path:
        """Where, in a folder of predictions, the mask of a matched image lies."""
        parts = image.relative_to(self.folder).parts[self.skipped_folders :]
        return Path(*parts).with_suffix(".png")
