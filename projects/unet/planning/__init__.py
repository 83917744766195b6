from .plan import plan_config, plan_length

__all__ = ["plan_config", "plan_length"]
