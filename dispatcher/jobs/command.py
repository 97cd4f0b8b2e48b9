"""Builds the Job that `hubq run` submits for a command."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dispatcher.api import names
from dispatcher.api.documents import Json

_MAX_STEM = 30
_FROM_POD = {"HUBQ_CYCLE": names.CYCLE, "HUBQ_WORKER": names.CLUSTER}


class Command(NamedTuple):
    image: str
    words: Sequence[str]
    # The requests of one pod, by resource.
    resources: Mapping[str, str]
    environment: Mapping[str, str]
    node_selector: Mapping[str, str]
    # How often each task may be tried again.
    retries: int
    # The number of tasks, if it is a sweep, and how many of them run at once.
    tasks: int | None
    at_once: int


def job_for(command: Command, name: str, namespace: str, labels: Mapping[str, str]) -> Json:
    naming = {"name": name} if name else {"generateName": f"{_stem(command)}-"}
    spec: Json = {"backoffLimit": command.retries}
    if command.tasks is not None:
        # A task that fails does not end the others.
        spec = {"completionMode": "Indexed", "backoffLimitPerIndex": command.retries}
        spec |= {"completions": command.tasks, "parallelism": command.at_once}
    pod: Json = {"restartPolicy": "Never", "containers": [_container(command)]}
    pod |= {"nodeSelector": dict(command.node_selector)} if command.node_selector else {}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": naming | {"namespace": namespace, "labels": dict(labels)},
        "spec": spec | {"template": {"spec": pod}},
    }


def _container(command: Command) -> Json:
    variables: list[Json] = [
        {"name": name, "valueFrom": {"fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}}}
        for name, key in _FROM_POD.items()
    ]
    variables += ({"name": k, "value": _literal(v)} for k, v in command.environment.items())
    # A pod may use idle CPUs beyond its request, and no more than it asks for of anything else.
    limits = {name: size for name, size in command.resources.items() if name != "cpu"}
    resources = {"requests": dict(command.resources), "limits": limits}
    container: Json = {"name": "main", "image": command.image}
    container |= {"command": list(map(_literal, command.words))} if command.words else {}
    return container | {"env": variables, "resources": {k: v for k, v in resources.items() if v}}


def _literal(text: str) -> str:
    """Kubernetes would expand `$(NAME)`, and make one dollar sign of two."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def _stem(command: Command) -> str:
    """Name a Job after its script, or else its program or its image."""
    scripts = (each for each in command.words if re.fullmatch(r"\S+\.(py|sh|R|jl)", each))
    path = next(scripts, command.words[0] if command.words else command.image)
    base = re.split(r"[.:@]", path.rpartition("/")[2])[0]
    return re.sub("[^a-z0-9]+", "-", base.lower())[:_MAX_STEM].strip("-") or "run"
