"""The routing rules, and what runs and tunes them. docs/extending.md shows how to write one."""

from gar.policies.backtest import Backtest
from gar.policies.base import POLICIES, Policy, built_in, policy_named
from gar.policies.budget import Budget
from gar.policies.cascade import Cascade
from gar.policies.choices import Choices
from gar.policies.controllers import Controller
from gar.policies.estimates import Estimates
from gar.policies.options import LEARNT, Option
from gar.policies.paper import Epsilon, Fixed, PrimalDual, Target
from gar.policies.price import Price
from gar.policies.result import Result

__all__ = [
    "LEARNT",
    "POLICIES",
    "Backtest",
    "Budget",
    "Cascade",
    "Choices",
    "Controller",
    "Epsilon",
    "Estimates",
    "Fixed",
    "Option",
    "Policy",
    "Price",
    "PrimalDual",
    "Result",
    "Target",
    "built_in",
    "policy_named",
]
