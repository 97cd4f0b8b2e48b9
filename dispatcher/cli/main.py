"""The `hubq` command. It imports only the subcommand that is run, so that it starts quickly."""

import inspect
import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup
from typer.exceptions import TyperException

from dispatcher.commands import COMMANDS
from dispatcher.commands.common.errors import DEBUG, fail, one_line
from dispatcher.commands.common.options import Format, Kubeconfig, KubeContext, Output, Target

_PLAIN: dict[str, Any] = {"add_completion": False, "rich_markup_mode": None}


def load(name: str) -> Any:
    """Import a subcommand, and return it as Typer runs it."""
    file, summary = COMMANDS[name]
    found = getattr(import_module(f"dispatcher.commands.{file}"), name)
    single = typer.Typer(**_PLAIN)
    if isinstance(found, typer.Typer):
        single = typer.Typer(name=name, help=summary, no_args_is_help=True, **_PLAIN)
        single.callback()(_pass_defaults_on)
        for each in found.registered_commands:
            assert each.callback is not None
            single.command(each.name, help=inspect.getdoc(each.callback))(
                _connecting(each.callback)
            )
    else:
        # The flags after the first word of a job's command are that command's own.
        settings = {"allow_interspersed_args": "command" not in inspect.signature(found).parameters}
        text = f"{summary}\n\n{inspect.getdoc(found) or ''}"
        single.command(name, help=text, context_settings=settings)(_connecting(found))
    return typer.main.get_command(single)


def _pass_defaults_on(group: typer.Context) -> None:
    group.default_map = {group.invoked_subcommand or "": group.default_map}


def _connecting(command: Callable[..., Any]) -> Callable[..., None]:
    """Replace an async command's first parameter, its session, with the options that open one."""
    if not inspect.iscoroutinefunction(command):
        return command
    from dispatcher.commands.common import output, session

    own = list(inspect.signature(command).parameters.values())[1:]
    formats_itself = any(each.name == "output_format" for each in own)

    def run(kubeconfig: Kubeconfig = None, context: KubeContext = None, **given: Any) -> None:
        if not formats_itself:
            output.FOR_PROGRAMS.set(given.pop("output_format") is Format.JSON)
        session.run_on(Target(kubeconfig, context), lambda opened: command(opened, **given))

    added = list(inspect.signature(run).parameters.values())[:-1]
    if not formats_itself:
        added.insert(
            0, added[0].replace(name="output_format", default=Format.TEXT, annotation=Output)
        )
    run.__name__ = command.__name__
    vars(run)["__signature__"] = inspect.Signature(own + added)
    return run


class _LazyGroup(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, (_, summary) in COMMANDS.items():
            self.add_command(TyperCommand(name, help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        return name, name and load(name), rest

    def main(self, *arguments: Any, **options: Any) -> NoReturn:
        """Run a command. It fails with one line and no traceback, even for a bug."""
        options["standalone_mode"] = False
        try:
            sys.exit(super().main(*arguments, **options))
        except TyperException as misuse:
            print(_describe(misuse), file=sys.stderr)
            sys.exit(misuse.exit_code)
        except Exception as bug:
            if os.environ.get(DEBUG):
                raise
            fail(f"unexpected {type(bug).__name__}: set {DEBUG}=1 to see where, and report it")


def _describe(misuse: TyperException) -> str:
    message, context = misuse.format_message(), getattr(misuse, "ctx", None)
    if message.startswith("Usage:"):  # A group was given no command.
        return message
    way_out = f"; see `{context.command_path} --help`" if context else ""
    return f"hubq: {one_line(message).rstrip('.')}{way_out}"


app = typer.Typer(
    cls=_LazyGroup,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
    rich_markup_mode=None,
)


@app.callback()
def hubq(
    invocation: typer.Context, kubeconfig: Kubeconfig = None, context: KubeContext = None
) -> None:
    """A multi-cluster job dispatcher for Kubernetes."""
    given = {k: v for k, v in {"kubeconfig": kubeconfig, "context": context}.items() if v}
    invocation.default_map = dict.fromkeys(COMMANDS, given)


if __name__ == "__main__":
    app()
