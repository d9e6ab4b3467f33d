"""The scheduling core: events in, instructions out. It does no I/O and reads no clock.

`__all__` is what a program needs to run jobs on nodes of its own, and will not change. The
modules below hold more, which is for Ridgeline's use.
"""

from queues.errors import Refused
from queues.events import (
    Cancel,
    Ended,
    Lost,
    NodeLost,
    NodeUp,
    Resumed,
    Started,
    Submit,
    Suspended,
    SuspendFailed,
)
from queues.instructions import Instruction, Move, Resume, Signal, Start, Stop, Suspend, Warn
from queues.jobs import Job, Request
from queues.orders import Order
from queues.policy import Policy, Tiers
from queues.resources import Node, Resources
from queues.scheduler import Scheduler

__all__ = [
    "Cancel",
    "Ended",
    "Instruction",
    "Job",
    "Lost",
    "Move",
    "Node",
    "NodeLost",
    "NodeUp",
    "Order",
    "Policy",
    "Refused",
    "Request",
    "Resources",
    "Resume",
    "Resumed",
    "Scheduler",
    "Signal",
    "Start",
    "Started",
    "Stop",
    "Submit",
    "Suspend",
    "SuspendFailed",
    "Suspended",
    "Tiers",
    "Warn",
]
