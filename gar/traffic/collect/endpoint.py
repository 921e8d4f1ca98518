"""An OpenAI-compatible endpoint: one attempt at a call, and what its reply means."""

import json
import os
import re
import time
from collections.abc import Mapping
from typing import Any

import httpx

from gar._utils import GarError
from gar.grid.providers import retry_after_s
from gar.traffic.answers import answer_in, positive, usage_in
from gar.traffic.collect.calls import Outcome

KEYS = ("GAR_API_KEY", "OPENAI_API_KEY")
_HEADERS = {"Content-Type": "application/json", "Cache-Control": "no-cache"}
# The named model must answer, afresh and once. LiteLLM takes this only in the body, where others refuse it.
_FOR_LITELLM = {"cache": {"no-cache": True, "no-store": True}, "disable_fallbacks": True, "num_retries": 0}
_TIMED_OUT = 408, 504, 524


class Refused(Exception):
    """A call that was turned away, and so not billed. `status` is 0 if it never reached the endpoint."""

    def __init__(self, status: int, cause: str, wait_s: float = 0.0) -> None:
        super().__init__(cause)
        self.status, self.wait_s = status, wait_s


class Endpoint:
    def __init__(self, base_url: str, timeout_s: float) -> None:
        try:
            url = httpx.URL(base_url.strip())
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host or url.userinfo or (url.port or 0) > 65535:
            raise GarError(f"Give a base URL such as http://localhost:4000/v1, and any key in {KEYS[0]}.")
        path = url.path.rstrip("/").removesuffix("/chat/completions")
        self._url, self.timeout_s = url.copy_with(path=f"{path}/chat/completions"), timeout_s
        self.key_name = next((name for name in KEYS if os.environ.get(name, "").strip()), None)
        self._key = os.environ[self.key_name].strip() if self.key_name else ""
        if not (self._key.isascii() and self._key.isprintable()):
            raise GarError(f"{self.key_name} holds characters that no key has. Set it again.")
        self._is_litellm = self._has_answered = False
        self._client = httpx.Client(
            headers=_HEADERS | ({"Authorization": f"Bearer {self._key}"} if self._key else {}),
            timeout=httpx.Timeout(timeout_s, connect=10),
            # A connection that the server is about to close would lose the call that it carries.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=1),
            trust_env=url.scheme == "https",  # or else a proxy could read the key
        )

    def __str__(self) -> str:
        key = f"the key in {self.key_name}" if self.key_name else f"no key ({KEYS[0]} is not set)"
        return f"{self._url.copy_with(query=None)}, with {key}"

    def close(self) -> None:
        self._client.close()

    def ask(self, body: Mapping[str, Any]) -> Outcome:
        told = self._is_litellm
        content, began = json.dumps({**body, **(_FOR_LITELLM if told else {})}), time.perf_counter()
        try:
            reply = self._client.post(self._url, content=content)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise Refused(0, f"No connection: {self._told(error)}") from None
        except httpx.ReadTimeout:
            return Outcome("failed", f"Timed out after {self.timeout_s:g} s.")
        except httpx.HTTPError as error:
            return Outcome("lost", f"The connection broke: {self._told(error)}")
        latency_ms, headers = 1000 * (time.perf_counter() - began), reply.headers
        self._is_litellm |= any(name.startswith("x-litellm-") for name in headers)
        try:
            whole = reply.json()
        except (ValueError, RecursionError):
            whole = None
        whole = whole if isinstance(whole, dict) else {}
        if not (reply.is_success and isinstance(whole.get("choices"), list) and whole["choices"]):
            stated = _part(whole, "error").get("message") or reply.text or reply.reason_phrase
            cause = f"HTTP {reply.status_code}: {self._told(stated)}"
            if reply.status_code in _TIMED_OUT or (reply.is_success and whole.get("error")):
                return Outcome("failed", cause)
            if reply.is_success:
                cause = f"The reply is no chat completion. {cause}"
                if self._has_answered:  # so it is an API, and may have billed for this
                    return Outcome("lost", cause)
            wait_s = retry_after_s(headers.get("Retry-After", ""), time.time())
            raise Refused(reply.status_code, cause, wait_s)
        self._has_answered = True
        cached = "x-litellm-cache-key" in headers or any(
            "cache" in name and re.search(r"\bhit\b", value, re.I) for name, value in headers.items()
        )
        fell_back = positive(headers.get("x-litellm-attempted-fallbacks"))
        if (cached or fell_back) and self._is_litellm and not told:
            return self.ask(body)
        if fell_back:
            return Outcome("failed", "The gateway fell back on another model.")
        calls = _part(_part(whole["choices"], 0), "message")
        called = calls.get("tool_calls") or calls.get("function_call")
        answer = Outcome("ok", **answer_in(whole), tool_calls=_spelt(called) if called else "")
        if cached:
            return answer._replace(cached=True, billed=False)
        used = usage_in(usage := _part(whole, "usage"), headers.get("x-litellm-response-cost"))
        used["cost_usd"] = positive(usage.get("cost")) or used["cost_usd"]
        return answer._replace(latency_ms=round(latency_ms, 1), **used)

    def _told(self, cause: object) -> str:
        """On one line, and without the key, which some servers repeat in their errors."""
        text = str(cause).replace(self._key, "[key]") if self._key else str(cause)
        return " ".join(text[:400].split())


def _spelt(called: Any) -> str:
    """Calls to tools, less their random ids, so that equal answers are judged once."""
    calls = called if isinstance(called, list) else [called]
    return json.dumps({"tool_calls": [_part(one, "function") or one for one in calls]}, ensure_ascii=False)


def _part(holder: Any, key: str | int) -> Mapping[str, Any]:
    try:
        return holder[key] if isinstance(holder[key], Mapping) else {}
    except (LookupError, TypeError):
        return {}
