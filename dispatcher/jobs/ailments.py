"""Keeps the first release's name for `dispatcher.jobs.pod_problems` working."""

from dispatcher.jobs.pod_problems import *  # noqa: F403
