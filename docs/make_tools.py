"""Prints docs/tools.md, from the commands' own help. `make docs` saves it."""

import inspect
import re
import textwrap
from collections.abc import Iterator

import click

from kaldi_dbn.cli.launchers import KALDI_NAMES, OUR_NAMES
from kaldi_dbn.cli.program import PROGRAM, program
from kaldi_dbn.cli.tool import STANDARD_OPTIONS, KaldiTool

INTRODUCTION = """\
# Tools

<!-- Generated from the commands by `make docs`. Change their help, not this page. -->

Each runs as `kaldi-dbn NAME`. Those that replace Kaldi's programs, and the five for [ESE](ese.md), also run
under their own names, from a checkout's `bin/` or after [`kaldi-dbn link`](kaldi.md).
[File names and tables](tables.md) says what their arguments may be.
"""

GRAMMAR = """\
## Options

A tool whose options are shown as `--name=default` follows Kaldi's grammar. Options come first, and always
with `=`. Names ignore case, `_` is `-`, a bare switch is true, and the last one wins. These tools also take
the options below. The other commands take `--name value` too, in any place.

{}

The exit status is 0 for success, 1 for a wrong use of the arguments, and 255 for any other error. When stderr
is a terminal, training and `nnet-forward` show a progress bar under their log.
"""


def prose(text: str) -> str:
    """Keep Markdown from reading markers, options and formulas as its own syntax."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = [re.sub(r"(</?\w+>|(?<![\w-])--\w[\w-]*(?:=\w+)?)", r"`\1`", part) for part in parts[::2]]
    return "`".join(parts).replace("*", r"\*")


def table(heading: str, rows: list[tuple[str, str]]) -> str:
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in rows)
    return "\n".join([f"| {heading} | Does |", "| --- | --- |", *(f"| {line} |" for line in lines)])


def options(ctx: click.Context, standard: bool = False) -> list[tuple[str, str]]:
    is_tool = isinstance(ctx.command, KaldiTool)
    chosen = (
        each for each in ctx.command.params if (is_tool and each.opts[0] in STANDARD_OPTIONS) == standard
    )
    records = (each.get_help_record(ctx) for each in chosen if isinstance(each, click.Option))
    return [(f"`{usage}`", prose(text)) for usage, text in filter(None, records)]


def paragraphs(command: click.Command) -> list[str]:
    return [prose(part) for part in inspect.cleandoc(command.help or "").split("\n\n")]


def section(name: str, ctx: click.Context) -> Iterator[str]:
    command, call = ctx.command, name if name in KALDI_NAMES | OUR_NAMES else f"{PROGRAM} {name}"
    _, _, example = (command.epilog or "").partition("Example:\n")
    yield f"## {name}"
    yield f"`{' '.join([call, *command.collect_usage_pieces(ctx)])}`"
    yield from (textwrap.fill(part, 120, break_on_hyphens=False) for part in paragraphs(command))
    if rows := options(ctx):
        yield table("Option", rows)
    yield f"```sh\n{textwrap.dedent(example)}\n```"


def page() -> Iterator[str]:
    root = click.Context(program)
    commands = {name: program.get_command(root, name) for name in program.list_commands(root)}
    contexts = {name: click.Context(each, **each.context_settings) for name, each in commands.items() if each}
    yield INTRODUCTION.rstrip()
    for heading, is_kaldis in ("Replaces Kaldi's", True), ("Other commands", False):
        names = [name for name in contexts if (name in KALDI_NAMES) == is_kaldis]
        yield table(
            heading, [(f"[{name}](#{name})", paragraphs(contexts[name].command)[0]) for name in names]
        )
    yield GRAMMAR.format(table("Option", options(contexts["nnet-copy"], standard=True))).rstrip()
    for name, ctx in contexts.items():
        yield from section(name, ctx)


if __name__ == "__main__":
    print("\n\n".join(page()))
