"""Write the example log and queries beside this script. Everything in them is simulated."""

import csv
import math
import random
from pathlib import Path

# Skill in logits, wordiness, and milliseconds for each token.
MODELS = {"llama-3.1-8b": (0.0, 1.0, 9), "gemma-2-27b": (1.3, 0.9, 16), "llama-3.1-70b": (2.6, 1.1, 24)}

# For each task: the usual answer length in tokens, and wordings with their difficulty in logits.
TASKS = {
    "maths": (110, [
        (-3.5, "What is {a} plus {b}?"),
        (-2.8, "{name} has {a} {things} and buys {b} more. How many are there now?"),
        (-0.2, "The price of {things} rises {a}% and then falls {b}%. Find the overall change."),
        (1.2, "Prove or refute: {a}^n + {b} is composite for infinitely many integers n."),
    ]),
    "code": (160, [
        (-3.0, "Write a {language} function that sorts a list of {a} {things}."),
        (-2.4, "In {language}, print the numbers from {a} to {big}."),
        (0.2, "Refactor this recursive {language} parser for {things} to use at most {a} kB of stack."),
        (1.1, "Find the race condition in a lock-free {language} queue shared by {a} threads."),
    ]),
    "support": (50, [
        (-4.0, "Hello, this is {name}. Where is my order {big}?"),
        (-3.2, "Is this review positive or negative? \"The {a} {things} were {opinion}.\""),
        (-2.4, "Write a short, polite reply to {name} about {a} late {things}."),
        (0.5, "Two clauses of contract {big} conflict on liability for {things}. Which prevails, and why?"),
    ]),
}  # fmt: skip
WORDS = {
    "name": ["Ada", "Bao", "Chidi", "Dara", "Emil", "Farah", "Goran", "Hana", "Inés", "Jun"],
    "things": ["tickets", "lamps", "books", "cables", "chairs", "maps", "pumps", "tiles"],
    "language": ["Python", "Go", "Rust", "Java", "TypeScript", "C"],
    "opinion": ["superb", "broken", "just right", "a letdown"],
}


def queries(rng, n, prefix):
    """n queries, each with a prompt of its own, and how hard each is."""
    seen = set()
    while len(seen) < n:
        task = rng.choice(list(TASKS))
        difficulty, wording = rng.choice(TASKS[task][1])
        words = {kind: rng.choice(options) for kind, options in WORDS.items()}
        prompt = wording.format(
            a=rng.randint(2, 60), b=rng.randint(2, 60), big=rng.randint(100, 9999), **words
        )
        if prompt not in seen:
            seen.add(prompt)
            query = {"query_id": f"{prefix}{len(seen):03}", "dataset": task, "prompt": prompt}
            yield query, difficulty


def runs(rng, n):
    for query, difficulty in queries(rng, n, "sim-"):
        length = TASKS[query["dataset"]][0] * math.exp(0.1 * difficulty + rng.gauss(0, 0.25))
        shared_luck = rng.random()  # models tend to fail on the same queries
        for model, (skill, wordiness, ms_per_token) in MODELS.items():
            luck = shared_luck if rng.random() < 0.7 else rng.random()
            tokens = round(length * wordiness * rng.lognormvariate(0, 0.15))
            yield {
                **query,
                "model": model,
                "correct": int(luck < 1 / (1 + math.exp(difficulty - skill))),
                "input_tokens": len(query["prompt"]) // 4,
                "output_tokens": tokens,
                "latency_ms": round((120 + tokens * ms_per_token) * rng.lognormvariate(0, 0.12)),
            }


def write(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    rng, here = random.Random(0), Path(__file__).parent
    write(here / "example-log.csv", list(runs(rng, 600)))
    write(here / "example-queries.csv", [query for query, _ in queries(rng, 12, "new-")])
