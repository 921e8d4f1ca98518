"""Have the real LiteLLM log a few calls to loopback models. Run with its Python: litellm_logs.py FOLDER."""

import asyncio
import json
import os
import sys
from contextlib import suppress
from pathlib import Path

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

import litellm
from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy import proxy_server
from litellm.proxy.spend_tracking.spend_tracking_utils import get_logging_payload
from llm_server import LLMServer

payloads, spend_logs = [], []


class Recorder(CustomLogger):
    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        payloads.append(kwargs["standard_logging_object"])
        spend_logs.append(get_logging_payload(kwargs, response_obj, start_time, end_time))

    async def async_log_failure_event(self, kwargs, response_obj, start_time, end_time):
        kwargs["litellm_params"]["metadata"]["status"] = "failure"  # as the proxy's own hook does
        await self.async_log_success_event(kwargs, response_obj, start_time, end_time)


async def main(server):
    litellm.callbacks, litellm.cache = [Recorder()], litellm.Cache()
    proxy_server.general_settings["store_prompts_in_spend_logs"] = True
    server.down.add("down")
    calls = [
        ("hosted_vllm/meta-llama/Llama-3.1-8B-Instruct", "up", "search", "What is 2 + 2?"),
        ("openai/gpt-4o-mini", "up", "support", "Where is my order?"),
        ("openai/gpt-4o-mini", "up", "support", "Where is my order?"),  # a cache hit
        ("openai/gpt-4o", "down", "support", "Is anyone there?"),
    ]
    for count, (model, deployment, team, prompt) in enumerate(calls, 1):
        body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": 600}
        with suppress(litellm.exceptions.OpenAIError, *litellm.LITELLM_EXCEPTION_TYPES):
            await litellm.acompletion(
                model,
                **body,
                api_base=f"{server.url}/{deployment}/v1",
                api_key="none",
                max_retries=0,
                proxy_server_request={"body": body},
                metadata={"user_api_key_team_alias": team, "user_api_key_user_id": "ada", "tags": ["prod"]},
            )
        async with asyncio.timeout(20):
            while len(spend_logs) < count:
                await asyncio.sleep(0.05)
        await asyncio.sleep(0.2)  # for the cache to be written


if __name__ == "__main__":
    with LLMServer() as server:
        asyncio.run(main(server))
    folder = Path(sys.argv[1])
    (folder / "payloads.jsonl").write_text("".join(json.dumps(one, default=str) + "\n" for one in payloads))
    (folder / "spend.json").write_text(json.dumps(spend_logs, default=str))
