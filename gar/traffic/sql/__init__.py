"""The ledger's database: SQLite for one machine, or PostgreSQL for several."""
