"""With this a service registers with Weir, beats, runs consumers that obey it, and hands over
what has failed."""

from ._board import Applied, QueueState
from ._checks import Invalid
from ._client import Client
from ._control import Control, QueueControl
from ._failure import Failure
from ._letters import Letter, Record, Request, Verdict
from ._metrics import Metric, Timer
from ._outcomes import Outcome
from ._outlet import Unconfirmed
from ._retry import Retry
from ._settings import Queue, Service

__all__ = [
    "Applied",
    "Client",
    "Control",
    "Failure",
    "Invalid",
    "Letter",
    "Metric",
    "Outcome",
    "Queue",
    "QueueControl",
    "QueueState",
    "Record",
    "Request",
    "Retry",
    "Service",
    "Timer",
    "Unconfirmed",
    "Verdict",
]
