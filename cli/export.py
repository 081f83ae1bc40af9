"""micdrop-export"""

from pathlib import Path
from typing import Any

import click

import micdrop
from micdrop.cli.common import PATH, Command, plugin_option


@click.command(cls=Command, resumes=False)
@click.argument("model", type=PATH)
@click.option("--to", required=True, type=PATH, metavar="FILE.onnx")
@click.option(
    "--depth-input",
    is_flag=True,
    help="Take depth as an input, and leave a monocular estimator out.",
)
@click.option(
    "--size", metavar="WxH", help="Fix the frame's size, which HRDA needs.  [default: any size]"
)
@click.option("--half", is_flag=True, help="Run the networks in float16, for a GPU.")
@click.option("--probabilities", is_flag=True, help="Give those of each class too.")
@plugin_option
def main(model: Path, to: Path, **options: Any) -> None:
    """Write a model file or a run as ONNX, and check it against PyTorch.

    The file takes `image`, (B, H, W, 3) uint8 RGB, and gives `mask`, (B, H, W) train ids. A model
    of stereo or imported depth also takes `depth`, (B, H, W) float32 inverse depth.
    """
    micdrop.keep_freed_memory()
    exported = micdrop.load(model, "cpu", "float32").export(to, **options)
    for tried, fraction in exported.agreement.items():
        click.echo(f"At {tried}, {fraction:.2%} of the pixels agree with predict.", err=True)
    click.echo(exported.path)
