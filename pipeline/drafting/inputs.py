"""Pairing the inputs of a prediction with their depth files or right views, as `init` pairs."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Literal

from micdrop.errors import InputError, first_few
from micdrop.pipeline.datasets.pairing import SUFFIXES
from micdrop.pipeline.drafting.scenes import Link, Scenes
from micdrop.pipeline.drafting.sorting import Batch, make_batches
from micdrop.pipeline.patterns import normal, walk

Kind = Literal["right", "depth"]


def pair_inputs(inputs: Mapping[str, Path], given: Path, kind: Kind) -> dict[str, Path]:
    """Each input's partner in the file or folder `given`, or an InputError.

    `inputs` are by their paths in the folder that they were given in, such as "day/1-color.png".
    If that folder holds the partners too, those are no inputs, and are left out of the result.
    """
    if not given.exists():
        raise InputError(f"{given} does not exist.")
    if given.is_file() and len(inputs) == 1:
        ((name, path),) = inputs.items()
        if path.samefile(given):
            raise InputError(f"{given} is the input itself, and not its {kind} file.")
        return {name: given}
    folder, names = (given, walk(given)) if given.is_dir() else (given.parent, [given.name])
    files = {name: folder / name for name in names if name.lower().endswith(SUFFIXES[kind])}
    own = {path.resolve() for path in inputs.values()}
    apart = {name: path for name, path in files.items() if path.resolve() not in own}

    paired = _by_equal_names(inputs, apart)
    if len(paired) < len(inputs):
        offered = [batch for batch in make_batches(files) if _is_named(batch, kind)]
        offered = offered or make_batches(apart)
        taken = {files[name].resolve() for batch in offered for name in batch.files.values()}
        inputs = {name: path for name, path in inputs.items() if path.resolve() not in taken}
        paired = {name: files[other] for name, other in _by_scene(inputs, offered, kind).items()}
    missing = [name for name in inputs if name not in paired]
    if missing or not paired:
        raise InputError(
            f"{given} has a {kind} file for {len(paired)} of {len(inputs)} inputs, and none for "
            f"{first_few(missing) or 'any other file'}."
        )
    return paired


def _by_equal_names(inputs: Mapping[str, Path], files: Mapping[str, Path]) -> dict[str, Path]:
    def stem(name: str) -> str:
        return normal(str(PurePosixPath(name).with_suffix("")))

    alike = defaultdict(list)
    for name, path in files.items():
        alike[stem(name)].append(path)
    return {name: alike[stem(name)][0] for name in inputs if len(alike[stem(name)]) == 1}


def _is_named(batch: Batch, kind: Kind) -> bool:
    role = batch.meaning.roles[0] if batch.meaning.roles else "images"
    return role == "depth" if kind == "depth" else batch.meaning.right and role == "images"


def _by_scene(inputs: Mapping[str, Path], offered: list[Batch], kind: Kind) -> dict[str, str]:
    scenes = Scenes(make_batches(inputs, "images"))
    choices: dict[str, list[tuple[Link, str]]] = defaultdict(list)
    for batch in offered:
        batch.role = "depth" if kind == "depth" else "images"
        for link in scenes.links(batch, right=False if kind == "right" else None):
            for id, name in link.pairs.items() if link.doubt < 2 else ():
                choices[link.images.files[id]].append((link, name))

    paired: dict[str, str] = {}
    owners: dict[str, str] = {}
    for image, found in choices.items():
        (best, name), *others = sorted(found, key=lambda choice: choice[0].rank)
        if others and others[0][0].rank == best.rank:
            raise InputError(f"Both {name} and {others[0][1]} fit {image}. Give a folder of one.")
        if owners.setdefault(name, image) != image:
            raise InputError(f"{name} fits both {owners[name]} and {image}. Give a folder of one.")
        paired[image] = name
    return paired
