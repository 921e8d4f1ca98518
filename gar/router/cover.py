"""Whether a router's certificate covers each of its picks, and if not, why."""

import numpy as np

from gar.policies import Choices, Estimates, Policy
from gar.policies.base import UNSERVED
from gar.policies.ceiling import PRESSED
from gar.policies.certificate import Certificate
from gar.policies.estimates import Kept
from gar.router.decision import NO_CERTIFICATE


class Cover:
    """For one policy on these choices. It is `guarded` if it has safeguards."""

    def __init__(self, policy: Policy, choices: Choices, guarded: bool) -> None:
        self._policy, self._choices, self._guarded = policy, choices, guarded
        self._holds: bool | None = None

    @property
    def certificate(self) -> Certificate | None:
        """The policy's, as it stands under the present settings and grid."""
        return (shown := self._policy.certificate) and shown.under(self._policy.conditions(self._choices))

    def uncovered(self, e: Estimates, choice: np.ndarray) -> list[str | None]:
        """For each request that was just picked for, why the certificate does not cover it; or else None."""
        reasons = self._uncovered(e, choice)
        for row in () if e.pressed is None else e.pressed.nonzero()[0]:
            reasons[row] = UNSERVED if reasons[row] == UNSERVED else PRESSED
        return reasons

    def _uncovered(self, e: Estimates, choice: np.ndarray) -> list[str | None]:
        if self._policy.certificate is None:
            return _for_all(NO_CERTIFICATE, e)
        # Safeguards make a certificate independent of the grid, which is all that can change in a router.
        if self._holds is None or not self._guarded:
            self._holds = (self.certificate or self._policy.certificate).holds
        if not self._holds:
            return _for_all("the certificate does not hold", e)
        reasons = self._policy.uncovered(e)
        if e.max_tokens is not None:
            for row in np.flatnonzero(e.max_tokens < e.tokens[np.arange(len(e)), e.choices.model[choice]]):
                reasons[row] = reasons[row] or "max_tokens is less than the answer is expected to need"
        for row in () if e.kept is None else np.flatnonzero(e.kept == Kept.AT_A_LOSS):
            reasons[row] = reasons[row] or "its conversation is on a less accurate model than it would get"
        return reasons


def _for_all(reason: str, e: Estimates) -> list[str | None]:
    return [reason] * len(e) if e.unserved is None else np.where(e.unserved, UNSERVED, reason).tolist()
