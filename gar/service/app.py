"""The service's paths."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from gar import __version__
from gar._utils import GarError
from gar.grid import LiveGrid
from gar.service import routing
from gar.service.batching import Batcher
from gar.service.bodies import FeedbackBody, RouteBody, documented, parse
from gar.service.cascades import OpenCascades
from gar.service.feedback import Feedback
from gar.service.guard import Guard, limited
from gar.service.metrics import CONTENT_TYPE, exposition
from gar.service.reports import Reports
from gar.traffic import AlreadyReported, Traffic, UnknownRequest, health

ROUTE_MB = 4
FEEDBACK_MB = 0.01
ANSWER_MB = 4  # for the feedback of a cascade, which holds an answer
FRESH_S = 0.02  # /health reads the ledger no more often than this
NO_ROUTER = "This service has no router. Make one with gar fit, and start it with: gar serve --router ROUTER"
_STATUS: dict[type, int] = {UnknownRequest: 404, AlreadyReported: 409}


def create_app(
    traffic: Traffic | None = None, token: str | None = None, extractor: str | None = None
) -> FastAPI:
    """The ASGI application. It closes `traffic` when it shuts down.

    Handlers run on the event loop: a route takes less time than a hop to a thread and back.
    """
    live, reports, cascades = LiveGrid(), Reports(extractor), OpenCascades()
    batcher, feedback = Batcher(cascades), Feedback(cascades)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        if traffic is None:
            live.start()
        else:
            catching_up = asyncio.create_task(feedback.catch_up(traffic))
        try:
            yield
        finally:
            live.stop()
            if traffic is not None:
                catching_up.cancel()
                traffic.close()

    # No /docs: that page runs scripts from another host, with this service's origin.
    app = FastAPI(title="GAR", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, token=token)

    @app.exception_handler(GarError)
    @app.exception_handler(ClientDisconnect)
    async def refuse(request: Request, error: Exception) -> Response:
        return JSONResponse({"detail": str(error)}, _STATUS.get(type(error), 422))

    def running() -> Traffic:
        if traffic is None:
            raise HTTPException(503, NO_ROUTER)
        traffic.refresh()
        return traffic

    @app.get("/health")
    async def health_of_service() -> dict[str, Any]:
        """Whether the service is up, whether its ledger is, and whether its router's certificate holds."""
        about: Any = {"status": "ok", "problems": [], "router": None}
        if traffic is not None:
            await running().synced(age_s=FRESH_S)
            about = health(traffic)
            if traffic.router.policy.judges:
                about["router"]["open_cascades"] = len(cascades)
            if len(feedback):
                about["router"]["kept_feedback"] = len(feedback)
        return about | {"version": __version__, "extractor": reports.extractor}

    @app.post("/route", openapi_extra=documented(RouteBody))
    async def route(request: Request) -> Response:
        """Pick a model and a region, and say why. The request counts at its estimate until its feedback."""
        traffic = running()
        body = parse(RouteBody, await limited(request, ROUTE_MB).body())
        answer = await batcher.route(traffic, routing.Request(body, body.query()))
        return Response(to_json(answer), media_type="application/json")

    @app.post("/feedback", openapi_extra=documented(FeedbackBody))
    async def take_feedback(request: Request) -> Response:
        """Report a call's real tokens, latency and cost, once. A cascade judges its answer, and may go on."""
        traffic = running()
        body = parse(
            FeedbackBody, await limited(request, ANSWER_MB if traffic.judges else FEEDBACK_MB).body()
        )
        answer, status = await feedback.take(traffic, body)
        return Response(to_json(answer), status, media_type="application/json")

    @app.get("/metrics")
    async def metrics() -> Response:
        """Requests, carbon, dollars, savings, violations and lambda, for Prometheus."""
        if traffic is not None:
            await running().synced(age_s=0)
        return Response(exposition(traffic), media_type=CONTENT_TYPE)

    @app.get("/api/live-grid")
    async def live_grid() -> dict[str, Any]:
        """Each region's intensity and price, from memory."""
        return (live if traffic is None else traffic.release.live).start().readings()

    @app.post("/esg/extract")
    async def esg_extract(request: Request) -> dict[str, Any]:
        """A sustainability report's findings, and the settings that follow from them."""
        return await reports.read(request)

    return app
