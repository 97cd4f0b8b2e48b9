"""What a replica's election and its controllers tell each other."""

import anyio


class Leadership:
    def __init__(self) -> None:
        # This is set once the replica has the Lease.
        self.is_won = anyio.Event()
        # This follows once its caches show all that the last leader wrote.
        self.has_begun = anyio.Event()
        # A standby sets this once it has all that it needs in order to take over at once.
        self.is_warm = anyio.Event()
