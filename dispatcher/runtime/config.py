"""Loads the configuration file."""

from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from dispatcher.api.config import MAX_FILE_BYTES, ConfigError, Configuration, parse
from dispatcher.jobs import kinds

# The options of every long-running program.
KubeconfigFile = Annotated[
    Path | None, typer.Option(help="How to reach the cluster. Default: the pod's account.")
]
ConfigFile = Annotated[Path | None, typer.Option(help="A Kueue Configuration file.")]


class Settings(NamedTuple):
    config: Configuration
    source: bytes = b""
    # The warning names all that the file asks for and hubq does not do.
    warning: str = ""


def load(path: Path | None) -> Settings:
    if path is None:
        return Settings(Configuration())
    try:
        with path.open("rb") as file:
            source = file.read(MAX_FILE_BYTES + 1)
        config, inert = parse(source)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    if frameworks := kinds.unsupported(config):
        inert.append(f"integrations.frameworks ({', '.join(frameworks)})")
    warning = f"{path}: no effect in hubq: {', '.join(inert)}" if inert else ""
    return Settings(config, source, warning)
