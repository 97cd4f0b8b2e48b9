"""The released name of `dispatcher.jobs.pod_problems`."""

from dispatcher.jobs.pod_problems import *  # noqa: F403
