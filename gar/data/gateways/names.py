"""Which entry of a pool a gateway's name for a model means."""

from gar.data.catalogue.names import parse
from gar.data.efforts import effort_in, is_effort
from gar.data.models import ModelMetadata
from gar.data.pool import ModelPool


def name_in(pool: ModelPool, spelt: str) -> str | None:
    """The entry with this name, or else of this model, or else `like` it. None if there is none.

    Among several, the nearest in host, precision and date wins, and then one at the default effort.

    >>> pool = ModelPool.default()
    >>> name_in(pool, "hosted_vllm/meta-llama/Llama-3.1-8B-Instruct"), name_in(pool, "gpt-4o")
    ('llama-3.1-8b', None)
    """
    if spelt in pool.names:
        return spelt
    asked, effort = parse(spelt), spelt.rpartition("@")[2].lower() if "@" in spelt else ""

    def nearness(entry: ModelMetadata) -> tuple[bool, ...]:
        own = parse(entry.name)
        name = own if own.key == asked.key else parse(entry.like or "")
        same = entry.name.casefold() == spelt.strip().casefold()
        return (
            same or (bool(asked.key) and name.key == asked.key),
            same,
            is_effort(effort) and effort_in(entry.params) == effort,
            name is own,
            name.host == asked.host,
            bool(name.quantised) == bool(asked.quantised),
            name.id == asked.id,
            not effort_in(entry.params),
        )

    best = max(pool, key=nearness)
    return best.name if nearness(best)[0] else None
