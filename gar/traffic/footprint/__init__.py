"""What real traffic emitted and cost, from a gateway's log or from GAR's own ledger."""

from gar.traffic.footprint.result import Footprint, footprint

__all__ = ["Footprint", "footprint"]
