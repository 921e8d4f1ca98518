"""`LLMServer`, with a Responses API that keeps state as a real one does."""

import io
import json
from secrets import token_hex

from llm_server import LLMServer, _Handler


class ResponsesServer(LLMServer):
    """A response's id names its deployment, and no other can go on from it.

    `before` is called with each request's deployment, while its caller waits. One that is `busy` gives a 429.
    """

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass, self.before, self.busy = _Stateful, lambda name: None, set()


class _Stateful(_Handler):
    def do_POST(self):
        content, self.name = self.rfile.read(int(self.headers["Content-Length"])), self.path.split("/")[1]
        self.body, reader = json.loads(content), self.rfile
        self.server.before(self.name)
        if self.name in self.server.busy:
            self.server.calls.append(self.name)
            return self._send(429, "application/json", json.dumps({"error": {"message": "busy"}}))
        self.rfile = io.BytesIO(content)
        super().do_POST()
        self.rfile = reader

    def _json(self, reply):
        if reply.get("object") != "response":
            return super()._json(reply)
        if not (self.body.get("previous_response_id") or f"resp_{self.name}_").startswith(
            f"resp_{self.name}_"
        ):
            return self._send(404, "application/json", json.dumps({"error": {"message": "no such response"}}))
        reply = reply | {"id": f"resp_{self.name}_{token_hex(8)}"}
        if not self.body.get("stream"):
            return super()._json(reply)
        events = [{"type": f"response.{kind}", "response": reply} for kind in ("created", "completed")]
        self._send(200, "text/event-stream", "".join(f"data: {json.dumps(event)}\n\n" for event in events))
