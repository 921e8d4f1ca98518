"""Traffic of sums, and a gateway whose small model gets only the even ones right."""

import json
import re
from collections import Counter

import pandas as pd
from llm_server import completion

import gar

POOL = gar.ModelPool(
    gar.ModelMetadata(name, size, ("DE",), joules, usd_per_m_input=usd, usd_per_m_output=2 * usd)
    for name, size, joules, usd in (("small", 1, 0.36, 1), ("large", 9, 3.6, 10))
)
POOL_FILE = "".join(
    f'[[model]]\nname = "{m.name}"\nparams_b = {m.params_b}\njoules_per_token = {m.joules_per_token}\n'
    f'regions = ["DE"]\nusd_per_m_input = {m.usd_per_m_input}\nusd_per_m_output = {m.usd_per_m_output}\n'
    for m in POOL
)


def chat(i):
    return [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": f"What is {i} plus 1000?"},
    ]


def traffic(n, reference=False):
    rows = pd.DataFrame(
        {
            "request_id": f"r{i}",
            "model": "large",
            "timestamp": f"2025-03-01T12:{i % 60:02}:00Z",
            "prompt_tokens": 10,
            "completion_tokens": 20,
            "dataset": "sums",
            "messages": json.dumps(chat(i)),
            "reference": str(i + 1000),
        }
        for i in range(n)
    )
    return rows if reference else rows.drop(columns="reference")


def number_in(body):
    return int(re.search(r"What is (\d+)", json.dumps(body))[1])


def gateway(body):
    i = number_in(body)
    if body["model"].startswith("judge"):
        right = str(i + 1000) in json.loads(body["messages"][1]["content"])["answer"]
        return completion(json.dumps({"reason": "Checked.", "score": int(right)}))
    right = body["model"] != "small" or i % 2 == 0
    text = f"{'So' if body['model'] == 'small' else 'Well,'} the answer is {i + 1000 * right}."
    return completion(text, logprob=(-0.1 if right else -1.0) if body.get("logprobs") else None)


def refusal(status, message, **headers):
    return status, {"error": {"message": message}}, headers


def most_repeats(server):
    return max(Counter(json.dumps([body["model"], body["messages"]]) for body in server.bodies).values())
