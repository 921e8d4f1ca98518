"""Who may call the service, and how much they may send."""

import asyncio
from hmac import compare_digest
from ipaddress import ip_address

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

BODY_S = 10.0


def is_loopback(host: str) -> bool:
    """Whether a name or address can only mean this machine. No name is looked up: DNS may be an attacker's.

    >>> is_loopback("::1"), is_loopback("LOCALHOST"), is_loopback("127.0.0.1.example.com")
    (True, True, False)
    """
    try:
        return host.lower() in ("127.0.0.1", "localhost") or ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    """Refuses web pages of other origins and, where there is a token, callers without it.

    With no token, the Host must be loopback. A page whose own name has been pointed at 127.0.0.1 is of the
    same origin as far as the browser knows, and only its Host gives it away.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self._token = app, token.encode() if token else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(dict(scope["headers"])) if scope["type"] == "http" else None
        await (refusal or self.app)(scope, receive, send)

    def _refusal(self, headers: dict[bytes, bytes]) -> JSONResponse | None:
        host = headers.get(b"host", b"").lower()
        if b"origin" in headers and headers[b"origin"].lower() not in (b"http://" + host, b"https://" + host):
            return JSONResponse({"detail": "Web pages of other origins may not call this service."}, 403)
        if self._token is None:
            name = host[1:].partition(b"]")[0] if host.startswith(b"[") else host.partition(b":")[0]
            if not is_loopback(name.decode("latin-1")):
                detail = (
                    "This service answers only as localhost. For another name, start it with GAR_TOKEN set."
                )
                return JSONResponse({"detail": detail}, 403)
            return None
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not compare_digest(token.strip(), self._token):
            detail = "Send the service's GAR_TOKEN in the header 'Authorization: Bearer TOKEN'."
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        return None


def limited(request: Request, limit_mb: float, limit_s: float | None = None) -> Request:
    """The same request, refused as soon as its body is late, or is known to pass the limit."""
    received, seconds = 0, limit_s or BODY_S
    deadline = asyncio.get_running_loop().time() + seconds

    def check(size: int) -> None:
        if size > limit_mb * 1e6:
            raise HTTPException(413, f"The body is larger than the limit of {limit_mb:g} MB for this path.")

    async def receive() -> Message:
        nonlocal received
        try:
            async with asyncio.timeout_at(deadline):
                message = await request.receive()
        except TimeoutError:
            detail = f"The body took more than {seconds:g} s to arrive."
            raise HTTPException(408, detail, {"Connection": "close"}) from None
        received += len(message.get("body", b""))
        check(received)
        return message

    check(int(request.headers.get("content-length", 0)))
    return Request(request.scope, receive)
