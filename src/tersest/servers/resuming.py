"""A resumed run must not go on with another model behind the same name.

Few servers describe their weights, so the probe keeps one of its answers. That question is asked again before
a resume first pays for anything, and never by a resume that only reads what it has.
"""

from collections.abc import Callable

from tersest.errors import InputError
from tersest.models.meter import Meter
from tersest.results.base import Server
from tersest.servers.client import Client
from tersest.servers.dialogue import Dialogue, T


def watch(
    client: Client, server: Server, stored: T, ask: Callable[[], Dialogue[T]], differ: Callable[[T, T], bool]
) -> None:
    """`stored` is the answer that `ask` had when the run began."""

    def check(meter: Meter) -> None:
        if not server.repeatable:
            return  # its answers would differ anyway
        now = client.at_once(ask(), meter)
        if not differ(stored, now):
            return
        if differ(now, client.at_once(ask(), meter)):
            client.saw_noise(server)
            return
        raise InputError(
            f"{client.address.name} no longer answers as it did when this run began, so its model or "
            "settings have changed. Restore them, or choose another --run."
        )

    client.before_paying = check
