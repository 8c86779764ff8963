"""Label files as people really save them, read as tables of text: delimited, spreadsheets, JSON and Parquet."""

from speaker_platform.corpora.tables.reading import by_key, open_table, read_table
from speaker_platform.corpora.tables.table import Aliases, MissingColumns, Table, read_lines

__all__ = ["Aliases", "MissingColumns", "Table", "by_key", "open_table", "read_lines", "read_table"]
