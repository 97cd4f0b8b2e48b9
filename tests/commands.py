"""Runs the installed commands, as a script would."""

import subprocess
import sys
from pathlib import Path


def path_of(program):
    return Path(sys.executable).with_name(program)


def run(program, *arguments, **options):
    command = [path_of(program), *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, check=False, timeout=240, **options
    )


def fails(program, *arguments, **options):
    """Returns the one line that it explains itself with."""
    done = run(program, *arguments, **options)
    assert done.returncode == 1, done.stderr
    (line,) = done.stderr.splitlines()
    return line
