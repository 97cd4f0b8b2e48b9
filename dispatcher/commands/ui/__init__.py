"""`hubq ui`.

server     who may use the page, and its routes
fleet      the data for the workers and the teams
jobs       the data for the list of jobs and for one job, and what can be done to it
static/    the page itself, in plain JavaScript modules that need no build
"""

import secrets
import socket
from typing import Annotated

import anyio
from aiohttp import web
from typer import Option

from dispatcher.commands.common import output
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.session import Session
from dispatcher.commands.ui import server
from dispatcher.commands.ui.fleet import FleetData
from dispatcher.commands.ui.jobs import JobData

_LOOPBACK = "127.0.0.1"


async def ui(
    hub: Session,
    port: Annotated[
        int,
        Option(metavar="N", min=0, max=65535, show_default=False, help="Default: any free one."),
    ] = 0,
) -> None:
    """It shows what your kubeconfig may see. The link holds a key, so keep it to yourself."""
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise Failure(f"cannot listen on port {port} ({error.strerror}): choose another") from None
    key, fleet = secrets.token_urlsafe(24), FleetData(hub)
    app = server.application(key, hub, fleet, JobData(hub))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        # A fragment reaches no server's log, and no other user sees this on a command line.
        url = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/#key={key}"
        if output.FOR_PROGRAMS.get():
            output.record({"url": url})
        else:
            print(f"Open this in your browser, and stop it with Ctrl-C:\n{url}", flush=True)
        await fleet.run()
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()
