"""Data files as people save them: read as the clean table would be, or refused with the cause."""

from bayescv.cli.data.names import columns_present, find_column, respell
from bayescv.cli.data.source import DataFile
from bayescv.cli.data.table import Table, read_table

__all__ = ["DataFile", "Table", "columns_present", "find_column", "read_table", "respell"]
