"""Finds a subcommand, runs it, and turns its outcome into an exit status."""

import os
import signal
import sys
from importlib import import_module

import click

from kaldi_dbn import __version__
from kaldi_dbn.cli.log_format import log_failure, log_to_stderr
from kaldi_dbn.errors import KaldiError

PROGRAM = "kaldi-dbn"
FAILURE = 255
CLOSED_PIPE = 128 + signal.SIGPIPE


class Subcommands(click.Group):
    """Every module in `tools/`, `recipe/` and `utilities/` is a subcommand, imported when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_modules())

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if (module := _modules().get(name)) is None:
            from difflib import get_close_matches

            hints = (f" Did you mean {nearest!r}?" for nearest in get_close_matches(name, _modules(), n=1))
            ctx.fail(f"No such command {name!r}.{''.join(hints)}")
        log_to_stderr(name)
        command: click.Command = import_module(module).command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Wrap the summaries, which click would cut short."""
        commands = {name: import_module(module).command for name, module in sorted(_modules().items())}
        with formatter.section("Commands"):
            formatter.write_dl(
                [(name, each.get_short_help_str(sys.maxsize)) for name, each in commands.items()]
            )


@click.group(cls=Subcommands)
@click.version_option(__version__)
def program() -> None:
    """Train and run Kaldi's nnet1 acoustic models."""


def run(args: list[str]) -> int:
    """Return the exit status. A user's mistake is logged, never raised."""
    log_to_stderr(PROGRAM)
    try:
        # Not program.main(), which would report a closed pipe as an ordinary failure.
        with program.make_context(PROGRAM, args) as ctx:
            program.invoke(ctx)
        if sys.stdout:
            sys.stdout.flush()
        return 0
    except click.exceptions.Exit as early_exit:
        return early_exit.exit_code
    except click.ClickException as error:
        error.show()
        return 1
    except BrokenPipeError:
        raise
    except (KaldiError, OSError) as error:
        log_failure(error, str(error))
    except MemoryError as error:
        log_failure(error, f"Out of memory. {error}".strip())
    except getattr(sys.modules.get("pycuda.driver"), "Error", ()) as error:
        log_failure(error, f"The GPU failed: {error}")
    return FAILURE


def _modules() -> dict[str, str]:
    return {
        file.removesuffix(".py").replace("_", "-"): f"{__package__}.{folder}.{file.removesuffix('.py')}"
        for folder in ("tools", "recipe", "utilities")
        for file in os.listdir(os.path.join(os.path.dirname(__file__), folder))
        if file.endswith(".py") and not file.startswith(("_", "."))
    }
