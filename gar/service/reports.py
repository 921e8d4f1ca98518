"""Uploaded reports wait in a short queue for a worker process, so that no PDF can stall routing."""

from typing import Any

import anyio
from anyio import to_process
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request

from gar._utils import GarError, split_list
from gar.esg import MAX_MB, Findings, default_extractor
from gar.esg.extraction import choose_extractor
from gar.service.bodies import ReportOptions, parse
from gar.service.guard import limited
from gar.service.worker import proposal_for, read_report

MAX_WAITING = 4  # with the one being read; each may hold MAX_MB of memory
UPLOAD_S = 120.0
READ_S = {"rules": 120.0, "claude": 660.0}  # Claude's own timeouts and retries come first


class Reports:
    """`extractor` is the default. If it is "rules", no caller can ask for Claude."""

    def __init__(self, extractor: str | None = None) -> None:
        self.extractor = choose_extractor(extractor or default_extractor())
        self._offline = extractor is not None and self.extractor == "rules"
        self._waiting = 0
        self._turn = anyio.Lock()

    async def read(self, request: Request) -> dict[str, Any]:
        if self._waiting >= MAX_WAITING:
            detail = f"{MAX_WAITING} reports are already waiting. Try again shortly."
            raise HTTPException(503, detail, {"Retry-After": "5"})
        self._waiting += 1
        try:
            pdf, options = await _upload(limited(request, MAX_MB + 1, UPLOAD_S))
            return await self._extract(pdf, options)
        finally:
            self._waiting -= 1

    async def _extract(self, pdf: bytes, options: ReportOptions) -> dict[str, Any]:
        extractor = choose_extractor(options.extractor or self.extractor)
        if extractor == "claude" and self._offline:
            raise HTTPException(
                403, "This service was started with --extractor rules, so it never calls Claude."
            )
        # A slip in the options should cost no call to Claude.
        proposal_for(Findings(), vars(options)).reject(*options.confirm, *options.reject)
        async with self._turn:
            try:
                with anyio.fail_after(READ_S[extractor]):
                    return await to_process.run_sync(
                        read_report, pdf, extractor, vars(options), cancellable=True
                    )
            except TimeoutError:
                detail = f"The report took more than {READ_S[extractor]:g} s. Send only its climate chapter."
                raise HTTPException(504, detail) from None
            except anyio.BrokenWorkerProcess:
                raise HTTPException(
                    500, "The PDF reader stopped on this report. Print it to a new PDF."
                ) from None


async def _upload(request: Request) -> tuple[bytes, ReportOptions]:
    """The PDF, as a form's file or as the whole body. Options may be in the URL or in the form."""
    fields: list[tuple[str, Any]] = list(request.query_params.multi_items())
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        pdf = b""
        async with request.form(max_files=1, max_fields=50, max_part_size=10_000) as form:
            for name, value in form.multi_items():
                if isinstance(value, UploadFile):
                    pdf = await value.read()
                else:
                    fields.append((name, value))
    else:
        pdf = await request.body()
    if not pdf:
        raise GarError("No PDF came with the request. Send one as a form's file: curl -F file=@report.pdf.")
    options = dict(fields)
    for key in ("confirm", "reject"):
        options[key] = split_list(*(value for name, value in fields if name == key), spaces=True)
    return pdf, parse(ReportOptions, options)
