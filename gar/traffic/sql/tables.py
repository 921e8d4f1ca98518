"""The ledger's tables. Users' databases hold them, so a change takes a new `VERSION` and a migration."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, MetaData, Table, Text

VERSION = 3  # Versions 1 and 2 were files of JSON lines.

metadata = MetaData()

# A row for each call to a model. Null is not known.
calls = Table(
    "gar_calls",
    metadata,
    Column("id", Text, primary_key=True),
    Column("time", Double, nullable=False),  # when it was routed, in seconds since 1970
    Column("status", Text, nullable=False),  # estimated, reported, cached, failed, or carried (from a file)
    Column("requests", BigInteger, nullable=False),  # 1, or 0 for a cascade's further call; more if carried
    Column("arm", Text, nullable=False),  # routed or unrouted
    Column("router", Text),  # the start of the SHA-256 of the router's file
    Column("model", Text),
    Column("region", Text),
    Column("dataset", Text),
    Column("team", Text),
    # These five are estimates until the call's feedback.
    Column("input_tokens", Double),
    Column("output_tokens", Double),
    Column("energy_wh", Double),  # at the meter, so with the PUE
    Column("carbon_g", Double),
    Column("cost_usd", Double),
    Column("estimated_g", Double),  # `carbon_g` as it was when the call was routed
    Column("baseline_g", Double),  # the estimate for today's model
    Column("baseline_usd", Double),
    Column("waiting_saves_g", Double),
    # For an unrouted request: what the router would have picked, and the estimate for that.
    Column("pick_model", Text),
    Column("pick_g", Double),
    Column("violated", Boolean),
    Column("certified", Boolean),
    Column("cut", Boolean),
    Column("latency_ms", Double),  # of the whole request, on its last call
    Column("late", Boolean),
    # What any replica needs to take the call's feedback.
    Column("pue", Double),
    Column("grams_per_wh", Double),  # with the PUE
    Column("ticket", BigInteger),
    Column("start", Double),
    Column("max_tokens", BigInteger),
    Column("may_follow", Boolean),
    Column("length_ratio", Double),
    Column("earlier_usd", Double),
    Column("earlier_baseline_usd", Double),
    Column("carried", Text),  # an opening balance's accounts with their `Sums`, as JSON
    Column("revision", Integer, nullable=False),
)

# The model that a conversation is on, or the choice that gave a response, by a digest of its id.
pins = Table(
    "gar_pins",
    metadata,
    Column("key", Text, primary_key=True),
    Column("value", Text, nullable=False),
    Column("time", Double, nullable=False, index=True),
)

# Three rows of JSON: the `version`; the `totals` of all calls, so that nobody has to add them up; and a
# checkpoint of the `controllers`.
books = Table(
    "gar_books",
    metadata,
    Column("key", Text, primary_key=True),
    Column("value", Text, nullable=False),
)
