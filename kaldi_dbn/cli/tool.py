"""click commands that speak Kaldi's option grammar: `tool --name=value ... argument ...`."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import Any

import click

from kaldi_dbn.cli.log_format import set_verbosity
from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.literals import parse_integer, parse_real

type Value = bool | int | float | str
type Command = Callable[..., None]
type Declaration = Callable[[Command], Command]  # adds parameters to a command

BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
MAX_CONFIG_LENGTH = 1 << 20
STANDARD_OPTIONS: dict[str, tuple[Value, str]] = {
    "--config": ("", "File with one --name=value per line. The command line overrides it."),
    "--print-args": (True, "Echo the command line to stderr."),
    "--verbose": (0, "Higher levels log more."),
    "--help": (False, "Show the help."),
}


class KaldiOption(click.Option):
    """An option whose type is that of its default."""

    def __init__(
        self,
        names: Sequence[str],
        *,
        default: Value,
        minimum: float | None = None,
        choices: Sequence[str] = (),
        **settings: Any,
    ) -> None:
        super().__init__(names, default=default, type=click.UNPROCESSED, **settings)
        self.kind = type(default)
        self.minimum = minimum
        self.choices = choices

    def parse(self, text: str | None) -> Value:
        """Convert what follows the `=`; None stands for a bare `--name`."""
        if self.kind is bool:
            if text is not None and text.lower() not in BOOLEANS:
                raise KaldiError("expected true or false")
            return text is None or BOOLEANS[text.lower()]
        if text is None:
            raise KaldiError(f"it needs a value, as in {self.opts[0]}=VALUE")
        if self.choices:
            if text.lower() not in self.choices:
                raise KaldiError(f"expected one of {', '.join(self.choices)}")
            return text.lower()
        if self.kind is str:
            return text
        number = parse_integer(text) if self.kind is int else parse_real(text)
        if self.minimum is not None and number < self.minimum:
            raise KaldiError(f"it must be at least {self.minimum}")
        return number

    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        default = str(self.default).lower() if self.kind is bool else self.default
        choices = f" [{'|'.join(self.choices)}]" if self.choices else ""
        aliases = "".join(f" Also {alias}." for alias in self.opts[1:])
        return f"{self.opts[0]}={default}", f"{self.help}{choices}{aliases}"


class KaldiTool(click.Command):
    """Parses the options itself, and leaves the positional arguments to click."""

    def __init__(self, name: str, *, example: str, verbose: int, **settings: Any) -> None:
        super().__init__(name, epilog=show_example(example), add_help_option=False, **settings)
        for flag, (usual, text) in STANDARD_OPTIONS.items():
            default = verbose if flag == "--verbose" else usual
            self.params.append(KaldiOption([flag], default=default, help=text, expose_value=False))
        options = [param for param in self.params if isinstance(param, KaldiOption)]
        self.options = {name: option for option in options for name in option.opts}

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if any(_split(arg)[0] == "--help" for arg in takewhile(lambda arg: arg != "--", args)):
            click.echo(ctx.get_help(), err=True)  # Not stdout, which may lead into a model or an archive.
            ctx.exit()
        given = list(takewhile(lambda arg: arg.startswith("--") and arg != "--", args))
        positionals = args[len(given) :]
        if "--" in positionals:
            positionals.remove("--")

        values = self._values(given)
        set_verbosity(values["verbose"])
        if values["print_args"]:
            click.echo(shlex.join([str(ctx.info_name), *args]) + " ", err=True)
        try:
            super().parse_args(ctx, ["--", *positionals])
        except click.UsageError as error:
            late = any(arg.startswith("--") for arg in positionals)
            hint = " Options must come before the other arguments." if late else ""
            raise click.ClickException(f"{error.format_message()}{hint}\n\n{ctx.get_help()}") from error
        ctx.params.update({name: values[name] for name in values.keys() & ctx.params.keys()})
        return []

    def _values(self, given: list[str]) -> dict[str, Any]:
        """Return each option's value: from the command line, else a config file, else the default."""
        from_command_line = [self._parse(arg) for arg in given]
        values = {str(option.name): option.default for option in self.options.values()}
        for name, path in from_command_line:
            if name == "config":
                values.update(self._read_config(str(path)))
        return values | dict(from_command_line)

    def _parse(self, arg: str, where: str = "") -> tuple[str, Value]:
        name, text = _split(arg)
        try:
            if name not in self.options:
                raise KaldiError(self._hint(name))
            if where and name == "--config":
                raise KaldiError("one config file cannot name another")
            return str(self.options[name].name), self.options[name].parse(text)
        except KaldiError as error:
            raise KaldiError(f"Invalid option {arg[:200]}{where}: {error}") from error

    def _read_config(self, path: str) -> Iterator[tuple[str, Value]]:
        try:
            # A plain file name to Kaldi, so `command |` must not reach a shell.
            with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
                text = file.read(MAX_CONFIG_LENGTH + 1)
        except OSError as error:
            raise KaldiError(f"Cannot read the config file {path!r}: {error.strerror}") from error
        if len(text) > MAX_CONFIG_LENGTH:
            raise KaldiError(f"The config file {path} is past the limit of {MAX_CONFIG_LENGTH} characters")
        if "\0" in text:
            raise KaldiError(f"The config file {path} is binary or UTF-16; save it as UTF-8 text")
        for number, line in enumerate(text.split("\n"), 1):
            if arg := line.partition("#")[0].strip():
                yield self._parse(arg, f" in {path}, line {number}")

    def _hint(self, unknown: str) -> str:
        from difflib import get_close_matches

        if not unknown.startswith("--") or len(unknown.split()) > 1:
            return "expected the form --name=value"
        nearest = get_close_matches(unknown, self.options, n=1, cutoff=0.7)
        return f"did you mean {nearest[0]}?" if nearest else "--help lists the options"


def kaldi_tool(*, example: str, verbose: int = 0) -> Callable[[Callable[..., Any]], KaldiTool]:
    """Make a function a tool. Its docstring is the help, and `verbose` the default of --verbose."""
    return click.command(cls=KaldiTool, example=example, verbose=verbose)


def show_example(command_line: str) -> str:
    """Return the `epilog` of a command's help."""
    return f"\b\nExample:\n  {command_line}"


def option(
    name: str,
    default: Value,
    text: str,
    *,
    minimum: float | None = None,
    choices: Sequence[str] = (),
    alias: str = "",
) -> Declaration:
    """Declare `--name=value`, of the type of `default`."""
    names = [name, alias] if alias else [name]
    return click.option(*names, cls=KaldiOption, default=default, help=text, minimum=minimum, choices=choices)


def binary_option(default: bool) -> Declaration:
    return option("--binary", default, "Write the model in binary form, not as text.")


def _split(arg: str) -> tuple[str, str | None]:
    """Return an option's name in its standard spelling, and its value if it has one."""
    name, equals, value = arg.partition("=")
    return name[:2] + name[2:].lower().replace("_", "-"), value.strip() if equals else None
