"""The subcommands of `hubq`.

To add one, write a function of its name in a new file, and list it in `COMMANDS`. Its parameters
are Typer's. If it is async, it is given a `Session` first, from `--kubeconfig` and `--context`.
"""

# Each command's file and summary. A file is imported only when its command is run.
COMMANDS = {
    "run": ("run", "Submit a Job without a manifest."),
    "jobs": ("jobs", "List jobs, with where each runs or its place in the queue."),
    "explain": ("explain", "Say why a job waits, or where it runs and how its pods are."),
    "logs": ("logs", "Print a job's log, from whichever worker runs it."),
    "wait": ("wait", "Wait for jobs, and exit with their result."),
    "history": ("history", "List jobs that have ended, also those that were deleted."),
    "usage": ("usage", "Sum resource-hours, waits and the hours lost to preemption."),
    "ui": ("ui", "Serve a web page of the fleet and its jobs, for you alone."),
    "hold": ("steer", "Stop jobs' pods, and keep them out of the queue."),
    "resume": ("steer", "Let jobs that were held run again."),
    "priority": ("steer", "Give jobs another priority class."),
    "move": ("steer", "Move jobs off the workers that they run on."),
    "status": ("status", "Show the workers and the queues, or your own queues."),
    "doctor": ("doctor", "Find what would strand a job, and how to fix it."),
    "team": ("team", "Set teams up on the hub, and list their shares."),
    "join": ("join", "Register a worker with the hub. Safe to repeat."),
    "leave": ("leave", "Drain a worker, and undo its join."),
    "cordon": ("cordon", "Send a worker no new jobs."),
    "drain": ("cordon", "Move a worker's jobs away, and wait for that."),
    "uncordon": ("cordon", "Send a worker jobs again."),
    "install": ("install", "Install or upgrade hubq on a hub or a worker."),
    "uninstall": ("uninstall", "Take hubq out of a hub or a worker where no job runs."),
    "sandbox": ("sandbox", "A local fleet of real control planes, without Docker."),
}
