"""Weir's Python client. It registers a service, sends heartbeats, runs consumers that Weir can
pause, scale and throttle, and hands failed work over as dead letters.
"""

from ._checks import Invalid
from ._client import Client
from ._control import Control, QueueControl
from ._failure import Failure
from ._letters import Letter, Record, Request, Verdict
from ._metrics import Metric, Timer
from ._outcomes import Outcome
from ._producer import Unconfirmed
from ._reconciler import Applied, QueueState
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
