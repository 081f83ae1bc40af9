"""What a path says: which kind of file it is, and which scene and frame it shows."""

import re
from functools import lru_cache
from typing import NamedTuple

from micdrop.pipeline.patterns import normal

ROLE_WORDS = {  # within one name, the first role that it has a word of counts
    "spare": "instance instances inst panoptic object objects normal normals flow motion optical "
    "bounding bbox position confidence preview previews thumbnail thumbnails overlay overlays "
    "vis viz visualization visualisation visualizations",
    "depth": "depth depths disp disparity disparities distance",
    "labels": "label labels lbl annot annotation annotations anno ann mask masks seg segs semseg "
    "segmentation segmentations semantic semantics gt truth",
    "grey": "grey gray mono ir infra infrared thermal",
    "images": "rgb rgba bgr img imgs image images photo photos picture pictures frame frames "
    "color colour colors colours jpeg jpg video videos",
    "side": "left right",
}
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
# Beside a word of a role or a split, these say nothing more.
FILLER_WORDS = (
    "aligned anon bit box cam camera class classes colored coloured data dir fine ground id "
    "ids map maps npy opt plane png raw rect sem sensor set split stereo to view"
)
ROLES = {word: role for role, words in ROLE_WORDS.items() for word in words.split()}
WORDS = sorted({*ROLES, *SPLIT_WORDS, *FILLER_WORDS.split()}, key=lambda word: (-len(word), word))
TOKEN = re.compile(r"\d+[bB]it|\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
SEPARATORS = " ._-"


class Piece(NamedTuple):
    """Text that tells one scene from another."""

    text: str
    origin: str  # "folder", "split", "name" for a file's, or "kind" for the rest of a kind's name


class Name(NamedTuple):
    """A folder, and the text around the id in its files' names."""

    folder: str  # empty, or ending in a slash
    start: str | None  # None if the name has no id
    end: str
    suffix: str

    @property
    def pattern(self) -> str:
        start = "" if self.start is None else f"{self.start}{{id}}"
        return f"{self.folder}{start}{self.end}{self.suffix}"


class Meaning(NamedTuple):
    words: tuple[str, ...]  # of roles and sides
    roles: tuple[str, ...]  # that the file's name and then each folder outwards names
    scene: tuple[Piece, ...]
    split: str | None
    plain_side: bool  # whether `right` stands with no other word, as it does not in right_turn

    @property
    def right(self) -> bool:
        return "right" in self.words


@lru_cache(maxsize=4096)
def _words(token: str) -> tuple[str, ...]:
    """The known words that wholly make up a token: two in `trainannot`, and none in `valley`."""
    token = re.sub(r"^\d+(?=bit)", "", token.lower())
    if token in WORDS:
        return (token,)
    for word in WORDS if len(token) < 40 else ():
        if token.startswith(word) and (rest := _words(token.removeprefix(word))):
            return (word, *rest)
    return ()


def _kind_spans(text: str) -> list[tuple[int, int]]:
    """Where `text` has runs of known words with a role among them, and their separators."""
    runs: list[list[re.Match[str]]] = [[]]
    for token in TOKEN.finditer(text):
        if _words(token[0]):
            runs[-1].append(token)
        else:
            runs.append([])
    return [
        (len(text[: run[0].start()].rstrip(SEPARATORS)), _skip_separators(text, run[-1].end()))
        for run in runs
        if any(word in ROLES for token in run for word in _words(token[0]))
    ]


def _skip_separators(text: str, at: int) -> int:
    return len(text) - len(text[at:].lstrip(SEPARATORS))


def _other_spans(text: str) -> list[tuple[int, int]]:
    edges = [0, *(edge for span in _kind_spans(text) for edge in span), len(text)]
    return [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end]


def divide(path: str) -> tuple[Name, str]:
    """A file's name and its id, which is the part with most digits that names no kind."""
    folder, slash, file = normal(path).rpartition("/")
    stem, dot, suffix = file.rpartition(".")
    if re.search(r"\.rf\.[0-9a-f]+$", stem):  # Roboflow's, which keeps any name before its hash
        return Name(folder + slash, "", "", dot + suffix.lower()), stem
    spans = _other_spans(stem)
    if not spans:  # such as rgb.png, in a folder for each frame
        return Name(folder + slash, None, stem, dot + suffix.lower()), ""
    start, end = max(reversed(spans), key=lambda span: _digits(stem[span[0] : span[1]]))
    # Words before and after the number may name a camera, or a kind that we have no word for.
    if number := re.fullmatch(r"(\D*[ ._-])?(.*\d[^ ._-]*)\D*", stem[start:end], re.DOTALL):
        start, end = start + number.start(2), start + number.end(2)
    return Name(folder + slash, stem[:start], stem[end:], dot + suffix.lower()), stem[start:end]


def _digits(text: str) -> int:
    return sum(map(str.isdigit, text))


def split_of(folder: str) -> str | None:
    """The split that a folder's name gives: `train2017` and `val_images` do, `test_track` not."""
    tokens = [token for token in TOKEN.findall(folder) if not token.isdigit()]
    if not all(map(_words, tokens)):
        return None
    return split_word(folder)


def split_word(text: str) -> str | None:
    """The split that any word of `text` names."""
    words = (word for token in TOKEN.findall(text) for word in _words(token))
    return next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)


def meaning(name: Name) -> Meaning:
    folders = name.folder.split("/")[:-1]
    levels = [_read(folder, in_file=False) for folder in folders]
    levels.append(_read(f"{name.start or ''}/{name.end}", in_file=True))
    roles = [_roles(words)[:1] for words, _ in levels]
    scene: list[Piece] = []
    for place, (_, pieces) in enumerate(levels[:-1]):
        # In depth_lab/rgb/ and normal/1_mask.png, the outer folder names a scene and no kind.
        doubtful = roles[place] == ["spare"] or any(piece.origin == "kind" for piece in pieces)
        overruled = any(roles[place + 1 : -1]) or roles[-1] not in ([], ["images"], roles[place])
        is_scene = roles[place] and doubtful and overruled
        scene += [Piece(folders[place], "folder")] if is_scene else pieces
    return Meaning(
        words=tuple(word for words, _ in levels for word in words),
        roles=tuple(role for own in reversed(roles) for role in own),
        scene=(*scene, *levels[-1][1]),
        split=next(filter(None, map(split_of, folders)), None),
        plain_side=any(
            "right" in words and all(piece.origin == "split" for piece in pieces)
            for words, pieces in levels
        ),
    )


def _roles(words: list[str]) -> list[str]:
    """That the words name, the one that counts first. A side is no role."""
    return [role for role in ROLE_WORDS if role != "side" and role in map(ROLES.get, words)]


@lru_cache(maxsize=4096)
def _read(text: str, in_file: bool) -> tuple[list[str], list[Piece]]:
    """One name's words of roles, and what else it says. A slash stands for a file's id."""
    text = re.sub(r"^disp_(occ|noc)_0$", "disp", text)  # KITTI's, for the first of two moments
    words = [word for token in TOKEN.findall(text) for word in _words(token) if word in ROLES]
    if not in_file and (split := split_of(text)):
        numbers = re.findall(r"\d+(?!\d*[bB]it)", text)
        return words, [Piece("".join([split, *numbers]), "split")]
    if not in_file and not words:
        return words, [Piece(text, "folder")]
    rest = [
        side[start:end].strip(SEPARATORS)
        for side in text.split("/")
        for start, end in _other_spans(side)
    ]
    # A filler beside a kind's word is dropped with it, so 1.camera.png must lose it as well.
    rest = [piece for piece in rest if piece.lower() not in FILLER_WORDS.split()]
    origin = "name" if in_file else "kind"
    return words, [Piece(piece, origin) for piece in rest if piece]


def names_a_scene(folder: str) -> bool:
    """Whether a folder's name says nothing of a kind of file or a split."""
    return "{" not in folder and _read(folder, False)[1] == [Piece(folder, "folder")]
