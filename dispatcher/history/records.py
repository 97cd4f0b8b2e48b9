"""A job and its cycles, as the history stores them. The names of the fields are the stored keys."""

from dispatcher.api.meta import Instant, Model

# The states that only a job which is gone can have. Of an unknown one, the end was not recorded.
DELETED = "Deleted"
UNKNOWN = "Unknown"


class Charge(Model, frozen=True):
    flavor: str
    resource: str
    # This is in cores for CPU, in GiB for what is counted in bytes, and else a number of devices.
    amount: float


class Charges(Model, frozen=True):
    """What a run is charged from this time on. It falls as the last pods of a sweep finish."""

    since: Instant
    amounts: tuple[Charge, ...] = ()
    # True if this is less than the run began with.
    is_reduced: bool = False


class Wait(Model, frozen=True):
    since: Instant
    reason: str
    message: str


class CycleRecord(Model, frozen=True):
    number: int
    queued: Instant | None = None
    waits: tuple[Wait, ...] = ()
    # The ClusterQueue that was charged.
    team: str = ""
    # This is empty for a run on the hub itself.
    worker: str = ""
    started: Instant | None = None
    # From the submission, the end of the last run or a resume, until the start.
    seconds_waited: int = 0
    charges: tuple[Charges, ...] = ()
    # This is when its pods were gone.
    ended: Instant | None = None
    reason: str = ""
    message: str = ""
    preempted: bool = False
    # If set, `ended` is only the last time at which the cycle is known to have gone on.
    end_unknown: bool = False

    @property
    def is_unmeasured(self) -> bool:
        """True for a run that used more than its record can tell."""
        saw_start = bool(self.charges) and not self.charges[0].is_reduced
        return self.started is not None and (self.end_unknown or not saw_start)

    def seconds_run(self, now: Instant) -> int:
        seconds = ((self.ended or now) - self.started).total_seconds() if self.started else 0
        return max(0, round(seconds))


class JobRecord(Model, frozen=True):
    # That of its Workload.
    uid: str
    namespace: str
    # This tells a namespace from an earlier one of the same name.
    namespace_uid: str
    kind: str
    name: str
    state: str
    queue: str
    created: Instant
    ended: Instant | None = None
    user: str = ""
    labels: dict[str, str] = {}
    gpus: int = 0
    # How many of its completions are done, and how many it has.
    progress: tuple[int, int] | None = None
    cycles: tuple[CycleRecord, ...] = ()

    @property
    def runs(self) -> list[CycleRecord]:
        return [each for each in self.cycles if each.started]

    @property
    def worker(self) -> str:
        """The worker of its last run."""
        return runs[-1].worker if (runs := self.runs) else ""


class KeptLog(Model, frozen=True):
    """The end of one container's log. Without a pod, `problem` says what is missing of a cycle."""

    job: str
    namespace_uid: str
    cycle: int
    # The container that `hubq logs` would choose has position 0.
    position: int
    pod: str = ""
    container: str = ""
    index: int | None = None
    # Each line begins with its time, as the kubelet gives it.
    text: bytes = b""
    problem: str = ""


class Gap(Model, frozen=True):
    """A time from which jobs may be missing."""

    since: Instant
    until: Instant
