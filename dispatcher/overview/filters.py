"""The filters that lists of live and of past jobs share."""

from typing import Annotated

from msgspec import Meta

from dispatcher.api.meta import Model

Text = Annotated[str, Meta(max_length=4096, pattern=r"^[^\x00]*$")]
Texts = Annotated[tuple[Text, ...], Meta(max_length=100)]


class JobFilter(Model, frozen=True):
    """An empty part allows anything."""

    # These are in lower case.
    states: Texts = ()
    queues: Texts = ()
    # Each is a whole name, or one as `short_user` gives it.
    users: Texts = ()
    workers: Texts = ()
    selector: Text = ""
    # A part of the job's name.
    search: Text = ""

    def allows(self, state: str, queue: str, user: str, worker: str, name: str) -> bool:
        """The caller checks the selector, which it can parse once for many jobs."""
        return (
            (not self.states or state.lower() in self.states)
            and (not self.queues or queue in self.queues)
            and (not self.users or user in self.users or short_user(user) in self.users)
            and (not self.workers or worker in self.workers)
            and self.search in name
        )


def short_user(user: str) -> str:
    """Drop an identity provider's prefix and an address's domain. Anyone can make an account."""
    mark = "sa:" if user.startswith("system:serviceaccount:") else ""
    return mark + user.rpartition(":")[2].rpartition("#")[2].partition("@")[0] or user
