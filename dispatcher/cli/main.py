"""The `hubq` command. Subcommands import what they need as they run, for a fast --help."""

import typer

from dispatcher.cli import install, jobs, sandbox, workers
from dispatcher.cli.errors import Commands
from dispatcher.cli.options import Context, Kubeconfig

_COMMANDS = (
    *(jobs.jobs, jobs.explain, jobs.logs),
    *(workers.status, workers.doctor, workers.join, workers.leave),
    *(workers.cordon, workers.drain, workers.uncordon),
    *(install.install, install.uninstall),
)

app = typer.Typer(
    cls=Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"]},
)


@app.callback()
def hubq(invocation: typer.Context, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """A multi-cluster job dispatcher for Kubernetes."""
    given = {
        key: value for key, value in {"kubeconfig": kubeconfig, "context": context}.items() if value
    }
    invocation.default_map = {command.__name__: given for command in _COMMANDS}


for command in _COMMANDS:
    app.command()(command)
app.add_typer(sandbox.app, name="sandbox")

if __name__ == "__main__":
    app()
