"""The arena: sequence layers against each other, on one task with equal budgets and seeds."""

from .arena import Arena
from .contenders import contenders
from .plan import Plan
from .results import Result, Scoreboard
from .tasks import TASKS

__all__ = ["Arena", "Plan", "Result", "Scoreboard", "TASKS", "contenders"]
