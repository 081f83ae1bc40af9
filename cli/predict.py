"""micdrop-predict"""

from pathlib import Path
from typing import Any

import click

import micdrop
from micdrop.cli.common import PATH, Command, averaging_options, device_options, plugin_option


@click.command(cls=Command, resumes=False)
@click.argument("model", type=PATH)
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...", type=PATH)
@click.option("--out", required=True, type=PATH, metavar="DIR")
@click.option("--right", type=PATH, help="Right views, for a stereo model: a file or a folder.")
@click.option("--depth", type=PATH, help="Depth files to use: a file or a folder.")
@click.option(
    "--depth-encoding",
    metavar="NAME",
    help="Of those files: metres, millimetres, disparity and so on.  "
    "[default: the target data set's]",
)
@click.option("--split", help="Of a data set file.  [default: all, each in a folder of its name]")
@click.option(
    "--overlay",
    is_flag=True,
    help="Also draw the masks over the inputs, in DIR/overlays.",
)
@click.option(
    "--label-ids",
    metavar="NAME|FILE",
    help="Write grey masks of this data set's own ids, as the server of cityscapes takes them.",
)
@averaging_options
@plugin_option
@device_options
def main(model: Path, inputs: tuple[Path, ...], out: Path, **options: Any) -> None:
    """Segment images, folders and videos, or a data set file, with a model file or a run.

    Each mask is a palette PNG of train ids, under its image's name and path in the input folder.
    Depth is computed as it was for training, unless --depth supplies it.
    """
    micdrop.keep_freed_memory()
    masks = micdrop.predict(model, inputs, out=out, **options)
    click.echo(f"{len(masks)} masks in {out}")
