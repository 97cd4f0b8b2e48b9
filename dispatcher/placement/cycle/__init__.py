"""The dispatch protocol. A cycle is one attempt to run a Workload.

    Step      Written to   Decided in
    reserve   the hub      `queueing.round`, which calls `hub.nominate` for the same write
    nominate  the hub      `hub.nominate`, and later `hub.place`
    offer     nominees     `worker.offer`
    commit    the hub      `hub.commit`
    launch    the winner   `worker.launch`
    mirror    the hub      `hub.mirror`
    finish    both         `hub.finish`, `hub.conclude`, and then `worker.clean_up`
    evict     both         `hub.evict`, `worker.stop`, and then `hub.await_stop`

Each function returns the next action and does no I/O. `manager.remote.executor` performs the
actions of `worker`. Those of `hub` are plain writes, which `control.workload` performs.
"""
