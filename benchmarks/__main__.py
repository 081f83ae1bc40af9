"""python -m benchmarks [NAME] [--json]"""

import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import click
from tabulate import tabulate

from benchmarks.timing import NAMES, measure


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option(
    "--json", "as_json", is_flag=True, help='Print {"baseline": seconds, "ours": seconds}.'
)
@click.option("--device", default="auto")
def main(names: tuple[str, ...], as_json: bool, device: str) -> None:
    """Time our code beside the authors' way of doing the same work: all, or those named."""
    results, rows = {}, []
    for name in names or NAMES:
        sides = {}
        for side in ("baseline", "ours"):
            # A process each, since our allocator settings would speed the baseline up too.
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                sides[side] = process.submit(measure, name, side == "ours", device).result()
            click.echo(f"{name}, {side}: {sides[side]}", err=True)
        results[name] = {side: timing.seconds for side, timing in sides.items()}
        baseline, ours = results[name].values()
        rows.append(
            [
                name,
                baseline,
                ours,
                f"{baseline / ours:.1f}x",
                sides["ours"].peak_gb,
                sides["ours"].runtime,
            ]
        )
    if as_json:
        click.echo(json.dumps(results[names[0]] if len(names) == 1 else results))
    else:
        headers = ["", "baseline, s", "ours, s", "gain", "our peak, GB", "ours on"]
        click.echo(tabulate(rows, headers, floatfmt=".3g"))


if __name__ == "__main__":
    main()
