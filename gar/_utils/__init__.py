"""What every layer needs: the error type, files, and rules for text. It loads nothing heavy."""

from gar._utils.errors import GarError, describe, require, suggest
from gar._utils.files import StrPath, read_bytes, read_text, write_atomically
from gar._utils.text import (
    CarbonUnit,
    carbon,
    columns,
    dollars,
    figures,
    in_any_case,
    split_list,
    to_csv,
    wrapped,
)
