"""The commands as users call them, in this process."""

import json
from functools import partial

from click.testing import CliRunner

import cli.evaluate
import cli.export
import cli.predict
import cli.prep
import cli.train


def call(command, *arguments, fails=None):
    """Run a command. With `fails`, it must end in one message that holds all those words."""
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert (result.exit_code != 0) == (fails is not None), result.output
    for words in [fails] if isinstance(fails, str) else fails or []:
        assert str(words) in result.stderr.partition("Error: ")[2], result.stderr
    return result


prep = partial(call, cli.prep.main)
evaluate = partial(call, cli.evaluate.main)
predict = partial(call, cli.predict.main)
export = partial(call, cli.export.main)
BRIEF = ("baseline.steps=2", "micdrop.steps=2")


def options(store, *settings, manifest="tiny"):
    settings = (f"source={store}", f"target={store}", *settings)
    return ["--manifest", manifest, "--device", "cpu", *(f"--set={text}" for text in settings)]


def train(store, out, *settings, manifest="tiny", fails=None):
    arguments = options(store, *settings, manifest=manifest)
    return call(cli.train.main, *arguments, "--out", out, fails=fails)


def score(*arguments):
    return json.loads(evaluate(*arguments, "--json").stdout)


def append(path, text):
    path.write_text(path.read_text() + text + "\n")
