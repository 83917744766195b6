from .deadline import Deadline
from .plan import Plan
from .planner import plan_config, plan_length

__all__ = ["Deadline", "Plan", "plan_config", "plan_length"]
