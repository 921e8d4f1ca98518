"""The HTTP service behind `gar serve`. docs/serving.md is its reference."""
