"""A router at work on live requests, and the ledger of what they emitted and cost."""

from gar.traffic.chain import Chain, Step
from gar.traffic.health import health
from gar.traffic.ledger import AlreadyReported, UnknownRequest
from gar.traffic.live import Traffic
from gar.traffic.release import RouterFile
from gar.traffic.requests import query_of
