"""Tells the formats of tables by their files' names, without importing what reads them."""

from pathlib import Path

SPREADSHEET_ENDINGS = (".xlsx", ".xlsm", ".xls", ".ods")
ARROW_ENDINGS = (".parquet", ".arrow")
JSON_ENDINGS = (".jsonl", ".ndjson", ".json")
TABLE_ENDINGS = (".csv", ".tsv", *JSON_ENDINGS, *ARROW_ENDINGS, *SPREADSHEET_ENDINGS)


def ending_of(path: Path) -> str:
    """In lower case, and without any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def stem_of(path: Path) -> str:
    """In lower case, and without the ending or any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).stem
