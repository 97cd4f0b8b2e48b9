"""The command line of `hubq-history`."""

import logging
import os
from importlib.util import find_spec
from pathlib import Path

import typer

from dispatcher.api import names
from dispatcher.api.config import ConfigError, Configuration
from dispatcher.kube import credentials
from dispatcher.kube.client import Client
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.http import connect
from dispatcher.kube.kubeconfig import BadKubeconfig
from dispatcher.kube.tasks import first_of, run_until_signalled
from dispatcher.runtime.config import ConfigFile, KubeconfigFile, load
from dispatcher.runtime.servers import CannotListen
from dispatcher.telemetry import logs

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command()
def main(kubeconfig: KubeconfigFile = None, config: ConfigFile = None) -> None:
    """Store the history of jobs that the manager records, and answer its queries."""
    if not all(map(find_spec, ("alembic", "psycopg"))):
        raise SystemExit(f"{names.HISTORY}: install hubq with the `history` extra")
    logs.configure()
    logging.getLogger("alembic").setLevel(logging.WARNING)
    try:
        run_until_signalled(lambda: _run(kubeconfig, load(config).config))
    except* (ConfigError, BadKubeconfig, CannotListen) as errors:
        raise SystemExit(f"{names.HISTORY}: {first_of(errors)}") from None


async def _run(kubeconfig: Path | None, config: Configuration) -> None:
    from history_server.api import Api
    from history_server.database import Database, url_for
    from history_server.server import Server

    settings = config.hubq.history
    url = url_for(os.environ.get(names.DATABASE_VARIABLE, ""), settings.database_file)
    async with connect(await credentials.for_program(kubeconfig)) as transport:
        api = Api(Database(url), settings, wall_clock)
        await Server(api, Cluster(Client(transport)), config).run()


if __name__ == "__main__":
    app()
