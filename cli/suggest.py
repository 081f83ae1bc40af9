"""micdrop-suggest"""

from pathlib import Path
from typing import Any

import click

import micdrop
from micdrop.cli.common import PATH, Command, device_options, plugin_option


@click.command(cls=Command, resumes=False)
@click.argument("model", type=PATH, metavar="RUN|MODEL")
@click.option("--count", required=True, type=int, metavar="N", help="How many frames to choose.")
@click.option("--out", required=True, type=PATH, metavar="DIR", help="A new or empty folder.")
@click.option("--store", type=PATH, metavar="STORE", help="[default: the run's target]")
@plugin_option
@device_options
def main(model: Path, out: Path, **options: Any) -> None:
    """Choose the unlabelled train frames whose labels would help most, and pre-label them.

    They are frames that the model is unsure of, and that are unlike each other. DIR gets their ids
    in frames.txt, their images and masks, and the files that CVAT and Label Studio import.
    """
    micdrop.keep_freed_memory()
    ids = micdrop.suggest(model, out=out, **options)
    click.echo(
        f"{len(ids)} frames to label: {out / 'frames.txt'}\n"
        f"For CVAT:         {out / 'cvat.zip'}\n"
        f"For Label Studio: {out / 'label-studio.json'}, with label-studio.xml\n"
        "Then train again, with --set start=RUN --set labelled_target.exports=THE_TOOLS_EXPORT"
    )
