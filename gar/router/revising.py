"""What becomes of a tuned policy when its router gets other settings or another grid, with no new fit."""

from collections.abc import Set

import numpy as np

from gar._utils import GarError
from gar.grid import FixedGrid, Grid
from gar.policies import Choices, Policy
from gar.policies.certificate import GRID_TOLERANCE
from gar.router.settings import OPTIONS, GarSettings


def revised(policy: Policy, old: GarSettings, new: GarSettings, asked: Set[str]) -> Policy:
    """The policy under the new settings, of which the user named those in `asked`."""
    changed = {name: value for name, value in new if value != getattr(old, name, None)}
    if tuned := sorted(changed.keys() & asked & {"policy", *policy.tuned_for}):
        raise GarError(f"A new {tuned[0]} has to be tuned on a log. Fit the router again: gar.fit.")
    own = policy.options()
    for name in changed.keys() & OPTIONS.keys() - own.keys():
        if changed[name] != OPTIONS[name].default:
            raise GarError(f"{policy.idle(name)} Fit the router again, with a policy that does: gar.fit.")
    policy = policy.replace(**{name: value for name, value in changed.items() if name in own})
    if changed.keys() & {"regions", "region_caps"}:
        policy = policy.replace(shadow_prices=None)
    if "max_cost" in changed and policy.max_cost is None:
        policy = policy.replace(dollar_price=0.0)
    return policy.replace(loose_caps=False) if "region_caps" in changed else policy


def outdates_shadow_prices(policy: Policy, choices: Choices, grid: Grid) -> bool:
    """Prices on absolute carbon suit only a grid like their own. A live one has no settled mean yet."""
    regions = choices.regions
    if policy.shadow_prices is None or policy.certificate:
        return False
    settled = isinstance(grid, FixedGrid) or grid.span(regions)
    return bool(settled) and not np.allclose(grid.mean(regions), choices.grid.mean(regions), GRID_TOLERANCE)
