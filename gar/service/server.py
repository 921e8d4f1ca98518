"""Starting the service: the checks, the socket and what the operator is told."""

import logging
import os
import signal
import socket
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import uvicorn
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from gar._utils import GarError
from gar.esg import SENDING_NOTICE, default_extractor
from gar.service.app import create_app
from gar.service.guard import is_loopback
from gar.traffic import RouterFile, Traffic

SHUTDOWN_S = 5
IDLE_S = 10.0

_logger = logging.getLogger("gar.service")


def run(
    router: Path | None, host: str, port: int, extractor: str | None, live_grid: bool, **of_traffic: Any
) -> None:
    """Serve until interrupted. The last keywords are those of `Traffic`."""
    token = os.environ.get("GAR_TOKEN", "").strip()
    if not token and not is_loopback(host):
        raise GarError(
            f"Other machines could reach the service at {host!r}, so it needs a bearer token. "
            "Set GAR_TOKEN to a long random secret, or leave out --host."
        )
    for name, value in of_traffic.items():
        if not (router or value is None or value is False):
            raise GarError(
                f"--{name} is for a router's traffic, and there is no router. Add --router ROUTER."
            )
    logging.basicConfig(format="%(message)s")
    logging.getLogger("gar").setLevel(logging.INFO)
    with ExitStack() as stack:
        listener, traffic = stack.enter_context(_listen(host, port)), None
        if router is not None:
            traffic = stack.enter_context(
                Traffic(file := RouterFile(router), live_grid=live_grid, **of_traffic)
            )
            if hasattr(signal, "SIGHUP"):
                signal.signal(signal.SIGHUP, lambda *_: file.wake())
        app = create_app(traffic, token, extractor)
        for line in _briefing(traffic, extractor):
            _logger.info("%s", line)
        _logger.info(
            "Serving on http://%s:%d", f"[{host}]" if ":" in host else host, listener.getsockname()[1]
        )
        # No access log: a prompt that a caller puts in a URL would land in it.
        config = uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,
            http=_Impatient,
            ws="none",
            timeout_graceful_shutdown=SHUTDOWN_S,
        )
        uvicorn.Server(config).run([listener])


class _Impatient(AutoHTTPProtocol):  # type: ignore[misc, valid-type]
    """Closes a connection that gives the application nothing to do.

    Uvicorn waits for ever for a request's headers, and for the rest of a body that has been answered.
    """

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._check(False)

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(error)

    def _check(self, answered: Any) -> None:
        """`answered` is the request that had been answered at the last check, or None if none had come."""
        if self.cycle is answered:
            return self.transport.abort()
        idle = self.cycle is None or self.cycle.response_complete
        self._timer = self.loop.call_later(IDLE_S, self._check, self.cycle if idle else False)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise GarError(
            f"Cannot listen on {host}, port {port}: {cause}. Give another --port or --host."
        ) from error
    # Connections inherit this. Without it, each reply on a kept-alive connection waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _briefing(traffic: Traffic | None, extractor: str | None) -> list[str]:
    lines = [SENDING_NOTICE] if (extractor or default_extractor()).lower() == "claude" else []
    if traffic is None:
        return [*lines, "No --router was given, so /route and /feedback are off."]
    router, store = traffic.router, traffic.store
    lines += [
        f"Routing with {router.policy.label}.",
        *router.notes,
        router.grid.describe(router.choices.regions),
    ]
    if not traffic.share:
        lines.append("This is a shadow: every request is decided and recorded, and none is changed.")
    elif traffic.share < 1:
        lines.append(
            f"{100 * traffic.share:g}% of the sessions are routed. The rest go as they would without GAR."
        )
    if store is None:
        lines.append("The accounts are in memory only. To keep them, add --state ledger.db.")
    elif not store.problem:
        lines.append(f"The accounts are in {store.name}, with {traffic.totals().requests:,} requests so far.")
    return lines
