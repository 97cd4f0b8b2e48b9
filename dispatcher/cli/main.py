"""The `hubq` command. Subcommands import what they need as they run, for a fast --help."""

import typer

from dispatcher.cli import install, sandbox

app = typer.Typer(
    help="A multi-cluster job dispatcher for Kubernetes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(install.install)
app.add_typer(sandbox.app, name="sandbox")

if __name__ == "__main__":
    app()
