"""Reading users' files, and writing outputs whole or not at all."""

from .atomic import atomic_file, atomic_folder, recover_folder, write_text_atomically
from .lines import STANDARD_INPUT, read_entries, read_lines
from .numerals import as_number
from .tables import read_header

__all__ = [
    "STANDARD_INPUT",
    "as_number",
    "atomic_file",
    "atomic_folder",
    "read_entries",
    "read_header",
    "read_lines",
    "recover_folder",
    "write_text_atomically",
]
