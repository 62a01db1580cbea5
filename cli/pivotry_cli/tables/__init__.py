"""Reading and writing tables, the same way for every command."""

from pivotry_cli.tables.reading import Reading, Table
from pivotry_cli.tables.writing import Output

__all__ = ["Output", "Reading", "Table"]
