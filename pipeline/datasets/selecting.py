"""Which of a split's images and video frames its `only`, `skip` and `list` choose."""

import fnmatch
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from micdrop.errors import InputError
from micdrop.files import expand
from micdrop.pipeline.datasets.dataset import Split
from micdrop.pipeline.datasets.exclusions import video_of
from micdrop.pipeline.datasets.pairing import Source
from micdrop.pipeline.patterns import normal
from micdrop.pipeline.yaml_files import forward_slashes


class Choice:
    """A video's id stands for all its frames, and VIDEO/000120 for one."""

    def __init__(self, split: Split, files: Mapping[str, Source], root: Path) -> None:
        self.files = files
        self.only = [normal(pattern) for pattern in split.only]
        self.skip = [normal(pattern) for pattern in split.skip]
        # So that *2 means the second drive, and not every tenth frame of the first as well.
        self.frame_patterns = {
            pattern
            for pattern in self.only + self.skip
            if "/" in pattern and not fnmatch.filter(files, pattern)
        }
        self.listed = _listed(files, root / expand(split.list)) if split.list and files else None
        self.listed_videos = set(map(video_of, self.listed or ()))

    def takes(self, id: str) -> bool:
        """Whether an image, or a frame of a video, is chosen."""
        video = video_of(id) if id not in self.files else None
        names = [id, video] if video in self.files else [id]
        return (
            (self.listed is None or any(name in self.listed for name in names))
            and (not self.only or self._matches(names, self.only))
            and not self._matches(names, self.skip)
        )

    def chosen_files(self) -> dict[str, Source]:
        """The chosen images, and the videos that may have chosen frames."""
        return {
            id: source
            for id, source in self.files.items()
            if self.takes(id) or (source.is_video and self._names_frames_of(id))
        }

    def named_frames(self, video: str) -> set[str] | None:
        """The ids in the list, if it names frames of the video one by one."""
        return None if self.listed is None or video in self.listed else self.listed

    def _matches(self, names: Sequence[str | None], patterns: Sequence[str]) -> bool:
        """`names` is an id, and then its video's if it has one."""
        return any(
            fnmatch.fnmatchcase(names[0 if pattern in self.frame_patterns else -1] or "", pattern)
            for pattern in patterns
        )

    def _names_frames_of(self, video: str) -> bool:
        videos = [p.rpartition("/")[0] for p in self.only if p in self.frame_patterns]
        named = video in self.listed_videos or any(fnmatch.fnmatchcase(video, p) for p in videos)
        return named and not self._matches([video], self.skip)


def _listed(images: Mapping[str, Source], listing: Path) -> set[str]:
    """The ids that a text file names, each by itself or by the end of its image's path."""
    try:
        lines = listing.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"The list {listing} cannot be read as UTF-8 text: {error}") from None
    by_name: dict[str, list[str]] = {}
    for id, source in images.items():
        by_name.setdefault(normal(source.file.name), []).append(id)
    videos = {id for id, source in images.items() if source.is_video}
    chosen = set()
    for line in (normal(forward_slashes(line.strip())) for line in lines):
        if not line or line.startswith("#"):
            continue
        entry = PurePosixPath(line)
        ending = f"/{entry}".replace("//", "/")
        ids = [id for id in by_name.get(entry.name, []) if normal(images[id].path).endswith(ending)]
        if line in images or video_of(line) in videos:
            ids = [line]
        if len(ids) != 1:
            raise InputError(f"{listing} names '{line}', which matches {len(ids)} images, not one.")
        chosen.add(ids[0])
    return chosen
