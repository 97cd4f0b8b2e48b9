"""`hubq install`."""

from pathlib import Path

import yaml

from dispatcher.api import names
from dispatcher.api.config import ConfigError
from dispatcher.api.meta import plain
from dispatcher.commands import output
from dispatcher.commands.session import opened
from dispatcher.commands.target import Failure, Target
from dispatcher.install import installer
from dispatcher.install.plan import Plan
from dispatcher.runtime.config import load


async def install(
    target: Target,
    on_hub: bool,
    config: Path | None,
    image: str,
    external_url: str,
    otlp_endpoint: str,
    dry_run: bool,
) -> None:
    try:
        settings = load(config)
        if settings.warning:
            output.warn(settings.warning)
        program = names.MANAGER if on_hub else names.AGENT
        plan = Plan(program, settings.config, settings.source, image, external_url, otlp_endpoint)
        if dry_run:
            # By way of JSON, so that no part is shared and printed as a YAML alias.
            return print(yaml.safe_dump_all(plain(plan.manifests()), sort_keys=False), end="")
        async with opened(target) as session:
            await installer.install(session.client, plan, output.say)
    except (ConfigError, installer.CannotInstall) as error:
        raise Failure(str(error)) from None
