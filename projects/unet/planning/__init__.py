from .deadline import Deadline
from .plan import plan_config, plan_length

__all__ = ["Deadline", "plan_config", "plan_length"]
