"""What a token costs: measured figures for known models."""

from typing import NamedTuple


class Measured(NamedTuple):
    """A model's size, and (joules, milliseconds) for each output token by batch size."""

    params_b: float
    by_batch: dict[int, tuple[float, float]]


# ML.ENERGY leaderboard v2 (Apache-2.0): chat task, H100, vLLM. GPU only, with prefill folded in.
MEASURED = {
    "gemma-2-2b": Measured(2, {256: (0.102, 100)}),
    "phi-3-mini": Measured(3.8, {64: (0.152, 37), 256: (0.118, 102)}),
    "mistral-7b": Measured(7, {64: (0.156, 35), 256: (0.118, 105)}),
    "llama-3.1-8b": Measured(8, {64: (0.171, 35), 256: (0.121, 97)}),
    "gemma-2-9b": Measured(9, {64: (0.233, 50), 256: (0.167, 127)}),
    "phi-3-medium": Measured(14, {64: (0.249, 44), 256: (0.181, 122)}),
    "gemma-2-27b": Measured(27, {64: (0.588, 63), 256: (0.352, 135)}),
    "mixtral-8x7b": Measured(47, {64: (1.006, 71), 256: (0.500, 129)}),
    "llama-3.1-70b": Measured(70, {64: (1.313, 77), 256: (0.774, 138)}),
    "llama-3.1-405b": Measured(405, {256: (4.825, 216)}),
}
