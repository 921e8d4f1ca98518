"""A loopback stand-in for OpenAI-compatible deployments. The first part of a URL's path names one."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 10, "completion_tokens": 500, "total_tokens": 510}


class LLMServer(ThreadingHTTPServer):
    """Each deployment answers with its own name, unless it is `down`. `calls` lists those that were asked.

    `answers` gives a deployment another text, its length in tokens, and each token's log-probability.
    `script`, if set, answers instead. Given a request's body, it returns a `completion`, or a status, a body
    and perhaps headers; or None, to hang up. `keys` lists each request's Authorization header.
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls, self.bodies, self.down, self.answers = [], [], set(), {}
        self.script, self.keys = None, []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # from a client that has gone
            super().handle_error(request, address)

    def deployments(self, models, regions, group="green", provider="hosted_vllm"):
        """A model_list, in which a model has the same LiteLLM name in every region."""
        return [
            {
                "model_name": group,
                "litellm_params": {
                    "model": f"{provider}/{m}",
                    "api_base": f"{self.url}/{m}-{r}/v1",
                    "api_key": "none",
                },
                "model_info": {"id": f"{group}-{m}-{r}", "gar_model": m, "gar_region": r},
            }
            for m in models
            for r in regions
        ]

    def unrouted(self, group, regions, provider="hosted_vllm"):
        """A group that GAR does not pick in. The region "unknown" stands for no gar_region."""
        deployments = self.deployments([group], regions, group, provider)
        for deployment, region in zip(deployments, regions, strict=True):
            stated = {} if region == "unknown" else {"gar_region": region}
            deployment["model_info"] = {"id": f"{group}-{region}"} | stated
        return deployments


def completion(text, tokens=20, logprob=None, **message):
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": text, **message},
        "finish_reason": "stop",
    }
    if logprob is not None:
        choice["logprobs"] = {
            "content": [{"token": "x", "logprob": logprob, "bytes": None, "top_logprobs": []}]
        }
    usage = {"prompt_tokens": 10, "completion_tokens": tokens, "total_tokens": tokens + 10}
    return {
        "id": "chatcmpl-1",
        "created": 1,
        "object": "chat.completion",
        "choices": [choice],
        "usage": usage,
    }


def complexity_router(name, tier, **config):
    """LiteLLM's own router, with the same groups in every tier."""
    config["tiers"] = dict.fromkeys(["SIMPLE", "MEDIUM", "COMPLEX", "REASONING"], tier)
    params = {"model": "auto_router/complexity_router", "complexity_router_config": config}
    return {"model_name": name, "litellm_params": params}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request, name = (
            json.loads(self.rfile.read(int(self.headers["Content-Length"]))),
            self.path.split("/")[1],
        )
        self.server.calls.append(name)
        self.server.bodies.append(request)
        head = {"id": "chatcmpl-1", "created": 1, "model": request["model"], "object": "chat.completion"}
        message = {"role": "assistant", "content": name}
        self.server.keys.append(self.headers.get("Authorization"))
        if self.server.script:
            if (reply := self.server.script(request)) is not None:
                status, body, *headers = reply if isinstance(reply, tuple) else (200, head | reply)
                self._send(status, "application/json", json.dumps(body), *headers)
        elif name in self.server.down:
            self._send(500, "application/json", json.dumps({"error": {"message": "down"}}))
        elif self.path.endswith("/embeddings"):
            data = [{"object": "embedding", "index": 0, "embedding": [1.0]}]
            self._json(head | {"object": "list", "data": data, "usage": USAGE})
        elif self.path.endswith("/responses"):
            text = {"type": "output_text", "text": name, "annotations": []}
            output = [message | {"type": "message", "id": "m", "status": "completed", "content": [text]}]
            usage = {"input_tokens": 10, "output_tokens": 500, "total_tokens": 510}
            state = {"object": "response", "created_at": 1, "status": "completed"}
            self._json(head | state | {"output": output, "usage": usage})
        elif self.path.endswith("/v1/completions"):
            choices = [{"index": 0, "text": name, "finish_reason": "stop", "logprobs": None}]
            self._json(head | {"object": "text_completion", "choices": choices, "usage": USAGE})
        elif self.path.endswith("/messages"):
            content, usage = [{"type": "text", "text": name}], {"input_tokens": 10, "output_tokens": 500}
            self._json(
                head
                | message
                | {"type": "message", "content": content, "stop_reason": "end_turn", "usage": usage}
            )
        elif request.get("stream"):
            chunks = [{"choices": [{"index": 0, "delta": message}]}]
            chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
            if request.get("stream_options", {}).get("include_usage"):
                chunks.append({"choices": [], "usage": USAGE})
            events = [json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
            self._send(
                200, "text/event-stream", "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
            )
        elif name in self.server.answers:
            text, tokens, logprob = self.server.answers[name]
            limit = request.get("max_tokens") or request.get("max_completion_tokens") or tokens
            choice = {"index": 0, "message": message | {"content": text}}
            choice["finish_reason"], tokens = "length" if tokens > limit else "stop", min(tokens, limit)
            if request.get("logprobs"):
                choice["logprobs"] = {
                    "content": [{"token": "x", "logprob": logprob, "bytes": None, "top_logprobs": []}]
                }
            usage = {"prompt_tokens": 10, "completion_tokens": tokens, "total_tokens": tokens + 10}
            self._json(head | {"choices": [choice], "usage": usage})
        else:
            choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
            self._json(head | {"choices": choices, "usage": USAGE})

    def _json(self, reply):
        self._send(200, "application/json", json.dumps(reply))

    def _send(self, status, kind, body, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *args):
        pass
