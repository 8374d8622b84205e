"""link."""

from pathlib import Path

import click

from kaldi_dbn.cli.tool import show_example


@click.command(epilog=show_example("kaldi-dbn link ~/kaldi-dbn-bin"))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.pass_context
def command(ctx: click.Context, folder: Path) -> None:
    """Write launchers with Kaldi's names, for Kaldi's recipes.

    Prints the line to add at the end of a recipe's path.sh.
    """
    from kaldi_dbn.cli.launchers import path_line, write_launchers
    from kaldi_dbn.cli.program import program

    write_launchers(folder.absolute(), program.list_commands(ctx))
    click.echo(path_line(folder.absolute()))
