"""What `init` makes of a folder: groups of files, and the frames that they form together."""

import bisect
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from micdrop.depth.encodings import DepthEncoding
from micdrop.images import IMAGE_SUFFIXES
from micdrop.pipeline.formats.class_lists import ClassList
from micdrop.pipeline.patterns import Pattern, walk


class Group(NamedTuple):
    """Files that one pattern matches."""

    pattern: str
    files: dict[str, str]  # paths from the top folder, by the ids of their images


@dataclass
class Frames:
    """Images with their partners. Paths are from the top folder."""

    groups: dict[str, Group]  # by role: images, and any of labels, right and depth
    tool: str | None = None  # that exported them
    split: str | None = None  # None leaves it to the folders' names
    options: dict[str, Any] = field(default_factory=dict)  # further keys of the split
    depth_encoding: DepthEncoding | None = None  # None leaves it to the files' contents
    class_names: ClassList = field(default_factory=dict)
    spare: list[str] = field(default_factory=list)  # the export's files that are not needed
    note: str | None = None


class Tree:
    """The files below a folder, as relative paths with forward slashes."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.paths = sorted(walk(root))

    def below(self, folder: str) -> list[str]:
        """`folder` is empty, or ends in a slash."""
        first = bisect.bisect_left(self.paths, folder)
        return self.paths[first : bisect.bisect_left(self.paths, folder + "\U0010ffff")]

    def marked(self, marker: str) -> dict[str, list[str]]:
        """Each folder that has paths of the form `marker`, a regular expression, with those."""
        expression = re.compile(f"(|.*?/)(?:{marker})")
        found = defaultdict(list)
        for path in self.paths:
            if match := expression.fullmatch(path):
                found[match[1]].append(path)
        return found

    def group(self, folder: str, *choices: str) -> Group | None:
        """The files of the first pattern among `choices` that matches any, from `folder`."""
        for choice in choices:
            pattern = Pattern(choice, self.root, IMAGE_SUFFIXES)
            start = "".join(f"{name}/" for name in pattern.folder.relative_to(self.root).parts)
            below = [path.removeprefix(folder + start) for path in self.below(folder + start)]
            if files := pattern.match(below):
                paths = {id: folder + start + path for id, path in files.items()}
                if pattern.is_one_file:  # it pairs whatever its name
                    paths = {"": folder + choice}
                return Group(folder + choice, paths)
        return None

    def groups(self, folder: str, **choices: list[str]) -> dict[str, Group]:
        """By role. It is empty if there are no images."""
        found = {role: self.group(folder, *patterns) for role, patterns in choices.items()}
        return {role: group for role, group in found.items() if group and found["images"]}


# The interface of a whole layout: it finds its exports by their marker files.
Layout = Callable[[Tree], Iterator[Frames]]
