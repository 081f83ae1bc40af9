"""What the commands share: options, notes on stderr, and errors without tracebacks."""

import errno
import io
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import micdrop
from micdrop.errors import InputError
from micdrop.files import expand

PATH = click.Path(path_type=Path)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


class Command(click.Command):
    def __init__(
        self, *args: Any, less_memory: str = "--device cpu", resumes: bool = True, **options: Any
    ) -> None:
        """`less_memory` is what to try when the command runs out of it."""
        super().__init__(*args, **options)
        self.less_memory, self.resumes = less_memory, resumes
        self.context_settings = {"help_option_names": ["-h", "--help"], "show_default": True}

    def invoke(self, context: click.Context) -> Any:
        log = logging.getLogger("micdrop")
        log.handlers, log.propagate = [_Notes()], False
        log.setLevel(logging.INFO)
        if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack a class name's letters
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            for name, value in context.params.items():  # a shell leaves --out=~/x alone
                context.params[name] = expand(value) if isinstance(value, Path) else value
            for plugin in context.params.pop("plugins", ()):
                micdrop.load_plugin(plugin)
            return super().invoke(context)
        except InputError as error:
            raise click.ClickException(str(error).strip()) from None
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise click.ClickException(
                    f"The disk is full ({error.strerror}). Finished work is kept: free some space "
                    "and run this again."
                ) from None
            if error.filename is None:
                raise
            raise click.ClickException(f"{error.filename}: {error.strerror}.") from None
        except (RuntimeError, MemoryError) as error:
            if "MemoryError" not in type(error).__name__ and "allocate memory" not in str(error):
                raise
            raise click.ClickException(f"Out of memory. Try {self.less_memory}.") from None
        except KeyboardInterrupt as stop:
            advice = " Run the same command to go on." * self.resumes
            click.echo(f"\n{str(stop) or 'Stopped.'}{advice}", err=True)
            sys.exit(130)


class Group(click.Group):
    command_class = Command

    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use, not of the alphabet


def device_options(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option(
        "--precision",
        type=click.Choice(["auto", "bf16", "float32"]),
        default="auto",
        help="auto is bf16 where the hardware has it.",
    )(command)
    return click.option("--device", default="auto", help="auto, cpu, cuda or cuda:N.")(command)


def _factors(context: click.Context, option: click.Parameter, text: str) -> list[float]:
    try:
        return [float(word) for word in text.split(",")]
    except ValueError:
        raise click.BadParameter("give numbers with commas, such as 0.75,1,1.25.") from None


def averaging_options(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option(
        "--scales",
        default="1",
        callback=_factors,
        metavar="A,B,...",
        help="Average over these multiples of the working size.",
    )(command)
    return click.option("--flip", is_flag=True, help="Average with the mirrored frame.")(command)


def plugin_option(command: Callable[..., None]) -> Callable[..., None]:
    return click.option(
        "--plugin",
        "plugins",
        multiple=True,
        type=PATH,
        metavar="FILE.py",
        help="Run a file that registers your own encoder, fusion, head or loss. Repeatable.",
    )(command)


def is_first_rank() -> bool:
    """Under torchrun, this one prints the result."""
    return os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1"
