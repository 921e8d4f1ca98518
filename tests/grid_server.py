"""A loopback stand-in for Energy-Charts and Electricity Maps. Its figures are made up.

    with GridServer() as server:
        grid = LiveGrid(**server.options(tmp_path)).refresh()   # or set server.environment(tmp_path)
        server.reply = Reply(503, "down")                       # from now on, every request fails

`python tests/grid_server.py [PORT]` serves it for a try by hand.
"""

import json
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

KEY = "stand-in-key-31415"
LICENCE = "Made up for tests"
INTENSITY = {"de": 410.0, "fr": 25.0, "nl": 300.0, "be": 140.0, "at": 110.0, "pl": 650.0, "dk": 95.0}
PRICE = {"DE-LU": 91.5, "FR": 40.25, "NL": 88.0, "BE": 76.0, "AT": 102.0, "PL": 120.0, "DK1": -3.5}
KEYED_INTENSITY = {"DE": 440.0, "FR": 35.0, "US-MIDA-PJM": 380.0, "JP-TK": 520.0}


@dataclass
class Reply:
    """`body` is bytes, text, or data for JSON. `drip_s` is a pause after each byte."""

    status: int = 200
    body: Any = ""
    headers: dict = field(default_factory=dict)
    drip_s: float = 0


NO_ANSWER = Reply(0)
HANG_UP = Reply(-1)
HTML = Reply(200, "<html><h1>Back soon</h1></html>", {"Content-Type": "text/html"})


class Request(NamedTuple):
    path: str
    query: dict
    headers: dict
    time: float


class Clock:
    """A clock that moves only when `now` is changed. It starts at 2025-06-01 12:05 UTC."""

    def __init__(self, now=1_748_779_500.0):
        self.now = now

    def __call__(self):
        return self.now


class GridServer:
    """`reply` overrules the usual answers: a Reply, or a function from a Request to a Reply or None."""

    def __init__(self, clock=time.time, port=0):
        self.clock = clock
        self.reply = None
        self.requests = []
        self.intensity, self.price, self.keyed_intensity = dict(INTENSITY), dict(PRICE), dict(KEYED_INTENSITY)
        self.closing = threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", port), _Handler)
        self._http.provider = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()

    def options(self, cache_dir, **changes):
        """Keyword arguments for a LiveGrid that asks this server, with no pause between requests."""
        urls = {"url": self.url, "electricitymaps_url": f"{self.url}/v3"}
        return urls | {"cache_dir": cache_dir, "per_minute": 1000, "clock": self.clock} | changes

    def environment(self, cache_dir):
        """The same, as environment variables."""
        urls = {"GAR_GRID_URL": self.url, "GAR_ELECTRICITYMAPS_URL": f"{self.url}/v3"}
        return urls | {"GAR_CACHE_DIR": str(cache_dir), "GAR_GRID_PER_MINUTE": "1000"}

    def asked(self, path):
        return [request for request in self.requests if request.path == path]

    def answer(self, request):
        self.requests.append(request)
        return (self.reply(request) if callable(self.reply) else self.reply) or self._usual(request)

    def _usual(self, request):
        path, query, headers, now = request
        if path == "/v3/carbon-intensity/history":
            if headers.get("auth-token") != KEY:
                return Reply(401, {"error": f"Bad token {headers.get('auth-token')}"})
            zone = query["zone"] if query["zone"] in self.keyed_intensity else "DE"  # the caller's own
            hours = [datetime.fromtimestamp((now // 3600 - back) * 3600, UTC) for back in range(23, -1, -1)]
            figure = {"carbonIntensity": self.keyed_intensity[zone], "isEstimated": False}
            return Reply(
                200, {"zone": zone, "history": [{"datetime": h.isoformat()} | figure for h in hours]}
            )
        if path == "/co2eq" and (value := self.intensity.get(query["country"])):
            slots = _slots(query)
            measured = [value if slot < now - 2 * 3600 else None for slot in slots]
            forecast = [value if now - 2 * 3600 <= slot < now + 12 * 3600 else None for slot in slots]
            return Reply(200, {"unix_seconds": slots, "co2eq": measured, "co2eq_forecast": forecast})
        if path == "/price" and query["bzn"] in self.price:
            slots = _slots(query)
            prices = [self.price[query["bzn"]] if slot < now + 12 * 3600 else None for slot in slots]
            about = {"license_info": LICENCE, "unit": "EUR / MWh"}
            return Reply(200, about | {"unix_seconds": slots, "price": prices})
        return Reply(404, "no content available")


def _slots(query):
    start, end = (int(datetime.fromisoformat(query[name]).timestamp()) for name in ("start", "end"))
    return list(range(start, end + 1, 900))


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider, url = self.server.provider, urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = provider.answer(Request(url.path, dict(parse_qsl(url.query)), headers, provider.clock()))
        if reply is NO_ANSWER:
            provider.closing.wait()
        if reply.status <= 0:
            return
        body = reply.body if isinstance(reply.body, str | bytes) else json.dumps(reply.body)
        body = body.encode() if isinstance(body, str) else body
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for name, value in ({"Content-Length": str(len(body))} | reply.headers).items():
                self.send_header(name, value)
            self.end_headers()
            for part in (bytes([byte]) for byte in body) if reply.drip_s else [body]:
                self.wfile.write(part)
                provider.closing.wait(reply.drip_s)

    def log_message(self, *args):
        pass


if __name__ == "__main__":
    with GridServer(port=int(sys.argv[1]) if len(sys.argv) > 1 else 0) as server:
        print(f"GAR_GRID_URL={server.url}", flush=True)
        server.closing.wait()
