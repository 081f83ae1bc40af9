"""report.html: one self-contained page of the verdict, scores, panels, curves and costs."""

import base64
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from PIL import Image

from micdrop.files import write_text
from micdrop.images import depth_preview, palette, read_image, resize_labels
from micdrop.inference.card import Card
from micdrop.pipeline.classes import Legend
from micdrop.pipeline.engine.history import Record
from micdrop.pipeline.report.charts import Line, curves
from micdrop.pipeline.report.failures import STRIP, Confusion, confusion_of
from micdrop.pipeline.scoring.scores import Score
from micdrop.pipeline.scoring.verdict import CAVEAT, Verdict
from micdrop.pipeline.store.reader import Frames
from micdrop.pipeline.store.views import CELL

COLOURS = ("#2563eb", "#ea580c", "#16a34a", "#9333ea", "#0891b2", "#ca8a04", "#db2777")
SIGNS = {"confidence": "confident pseudo-labels", "agreement": "student agrees with teacher"}


class PhaseSummary(NamedTuple):
    title: str
    file: str
    card: Card
    assessment: dict[str, Any]  # score, caption, latency and timing
    score: Score | None
    records: Sequence[Record]
    alarms: Sequence[str]
    previews: dict[int, Path]  # masks, by their row in the frames that are shown
    worst: dict[int, Path]  # strips of the worst frames, by their place in the score's tally


@dataclass(frozen=True)
class Page:
    name: str
    sources: Sequence[Frames]
    targets: Sequence[Frames]
    labelled: int  # target frames whose labels trained
    phases: Sequence[PhaseSummary]  # at least one
    unfinished: bool
    verdict: Verdict | None
    examined: PhaseSummary | None  # whose failures are shown
    shown: Frames
    settings: str

    @property
    def card(self) -> Card:
        return self.phases[0].card

    @property
    def scored(self) -> bool:
        return all("score" in phase.assessment for phase in self.phases)

    @property
    def colours(self) -> dict[str, str]:
        pairs = zip(self.card.classes, palette(self.card.classes), strict=False)
        return {entry.name: "#" + colour.tobytes().hex() for entry, colour in pairs}

    def write(self, path: Path) -> None:
        template = Path(__file__).with_name("page.html").read_text("utf-8")
        environment = jinja2.Environment(autoescape=True, trim_blocks=True)
        write_text(path, environment.from_string(template).render(page=self, caveat=CAVEAT))

    def panels(self) -> dict[str, dict[str, str]]:
        """Pictures by their frame's id, and then by their title."""
        return {self.shown.ids[row]: self._pictures(row) for row in self.phases[0].previews}

    def _pictures(self, row: int) -> dict[str, str]:
        frames, card = self.shown, self.card
        pictures = {"Image": _picture(frames.image(row), "jpeg")}
        if frames.store.manifest.depth:
            pictures["Depth"] = _picture(depth_preview(frames.depth(row)), "jpeg")
        for phase in self.phases:
            if phase.previews[row].exists():
                pictures[phase.title] = _picture(read_image(phase.previews[row]), "png")
        if self.scored:
            store = frames.store
            table = Legend.of(card).table(store.manifest.classes, store)
            label = resize_labels(frames.label(row), frames.native_size(row).fit(CELL))
            pictures["Label"] = _picture(palette(card.classes)[table[label]], "png")
        return pictures

    def confusion(self) -> Confusion:
        assert self.examined and self.examined.score
        return confusion_of(self.examined.score)

    def worst_frames(self) -> Iterator[tuple[str, float, dict[str, str]]]:
        """Each one's id, the percentage of its pixels that are wrong, and its pictures by title."""
        assert self.examined and self.examined.score
        tally = self.examined.score.tally
        for place, strip in self.examined.worst.items():
            if strip.exists():
                parts = zip(STRIP.items(), np.hsplit(read_image(strip), len(STRIP)), strict=True)
                pictures = {title: _picture(part, kind) for (title, kind), part in parts}
                yield tally.ids[place], 100 * (1 - tally.accuracy[place]), pictures

    def charts(self) -> list[dict[str, Any]]:
        phases = {phase.title: phase.records for phase in self.phases if phase.records}
        keys = dict.fromkeys(key for records in phases.values() for key in records[0])
        losses = {key: key.removesuffix("_loss") for key in keys if key.endswith("_loss")}
        by_class: dict[str, Line] = {
            name: (partial(_class_percent, index), colour)
            for index, (name, colour) in enumerate(self.colours.items())
        }
        charts = [("Losses", _lines(losses, 1), False)] if losses else []
        if counts := {r["val_frames"] for rs in phases.values() for r in rs if "val_frames" in r}:
            title = f"mIoU on {' or '.join(map(str, sorted(counts)))} val frames"
            charts.append((title, _lines({"val_miou": "the student, as it trained"}, 1), False))
        if "confidence" in keys:
            charts.append(("On the target, without labels (%)", _lines(SIGNS, 100), False))
            charts.append(("Class shares of the pseudo-labels (%)", by_class, True))
        return [
            {
                "title": title,
                "image": _uri(curves(phases, lines.values(), log), "svg+xml"),
                "legend": {label: colour for label, (_, colour) in lines.items()},
            }
            for title, lines, log in charts
        ]


def _lines(labels: dict[str, str], factor: int) -> dict[str, Line]:
    def value(key: str, record: Record) -> float:
        return factor * record.get(key, np.nan)

    pairs = zip(labels.items(), cycle(COLOURS))
    return {
        label.replace("_", " "): (partial(value, key), colour) for (key, label), colour in pairs
    }


def _class_percent(index: int, record: Record) -> float:
    return 100 * record["class_shares"][index] if "class_shares" in record else np.nan


def _uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _picture(array: np.ndarray, kind: str) -> str:
    image = Image.fromarray(array)
    image.thumbnail(CELL)
    image.save(content := io.BytesIO(), kind, quality=88)
    return _uri(content.getvalue(), kind)
