"""The programs that `deploy/` is tested with, from conda-forge."""

import subprocess
from pathlib import Path

import yaml

from dispatcher.sandbox import binaries

DEPLOY = Path(__file__).parents[1] / "deploy"
PACKAGES = ("kubernetes-helm==4.2.0", "docker-compose==5.5.1", "prometheus==2.34.0")


def path_of(program):
    binaries.fetch(PACKAGES)
    return binaries.directory(PACKAGES) / program


def helm(*arguments, values=None, kubeconfig="/nonexistent"):
    command = [path_of("helm"), *arguments, "--kubeconfig", kubeconfig]
    command += ["--values", "-"] if values else []
    source = yaml.safe_dump(values)
    return subprocess.run(command, input=source, capture_output=True, text=True, check=False)
