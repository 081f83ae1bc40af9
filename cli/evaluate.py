"""micdrop-eval"""

import json
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import micdrop
from micdrop.cli.common import (
    PATH,
    Command,
    averaging_options,
    device_options,
    is_first_rank,
    plugin_option,
)
from micdrop.cli.train import summary


@click.command(cls=Command, resumes=False)
@click.argument("models", nargs=-1, metavar="[RUN|MODEL|CHECKPOINT]...", type=PATH)
@click.option(
    "--store", type=PATH, metavar="STORE", help="[default: the run's or manifest's target]"
)
@click.option("--split", default="val")
@click.option("--skip", multiple=True, metavar="CLASS", help="Leave out of the mean. Repeatable.")
@click.option("--manifest", metavar="NAME|FILE", help="The recipe of a published checkpoint.")
@click.option(
    "--predictions", type=PATH, metavar="DIR", help="Score masks of train ids from any tool."
)
@click.option("--dataset", metavar="NAME|FILE", help="What --predictions are of.")
@click.option("--root", type=PATH, metavar="DIR", help="Where that data set's files lie.")
@click.option(
    "--format", "style", type=click.Choice(["text", "markdown", "latex", "csv"]), default="text"
)
@click.option(
    "--json", "as_json", is_flag=True, help="Print one object, or a list for several models."
)
@click.option("--per-frame", is_flag=True, help="Print each frame's scores as CSV.")
@click.option(
    "--report",
    is_flag=True,
    help="Score all of a run's models on val as it is now, and rewrite its verdict and report.",
)
@averaging_options
@plugin_option
@device_options
def main(
    models: tuple[Path, ...],
    style: str,
    as_json: bool,
    per_frame: bool,
    report: bool,
    **options: Any,
) -> None:
    """Score models, or masks, by IoU and Boundary IoU at the labels' native size.

    Runs that differ only in seed are shown as one, with mean and deviation. Single models
    are each compared with the one before, with a 95% interval.
    """
    from micdrop.pipeline.scoring import tables

    micdrop.keep_freed_memory()
    if report:
        _refresh(models, options)
        return
    if per_frame and as_json:
        raise micdrop.InputError("Give --per-frame or --json, and not both.")
    scores = [micdrop.evaluate(model, **options) for model in models or [None]]
    if not is_first_rank():
        return
    click.echo(tables.captions(scores), err=as_json or per_frame or style != "text")
    if as_json:
        objects = [score.as_json() for score in scores]
        click.echo(json.dumps(objects if len(objects) > 1 else objects[0]))
    elif per_frame:
        click.echo(tables.per_frame(scores))
    else:
        click.echo(tables.table(scores, style))
        if gains := tables.gains(scores):
            click.echo(gains, err=style != "text")


def _refresh(runs: tuple[Path, ...], options: dict[str, Any]) -> None:
    context, taken = click.get_current_context(), ("store", "device", "precision")
    given = [
        name
        for name in context.params.keys() - {"models", "report", *taken}
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT
    ]
    if given or not runs:
        raise micdrop.InputError("--report takes runs, and --store, --device and --precision.")
    for run in runs:
        click.echo(summary(micdrop.report(run, **{name: options[name] for name in taken})))
