"""Only read a table, and write it if an output is named: `arrow_copy.py TABLE [OUTPUT]`."""

import sys
from pathlib import Path

import pyarrow as pa
from pyarrow import csv, parquet


def copy(source, output):
    if source.suffix == ".parquet":
        file = parquet.ParquetFile(source)
        schema, batches, writer = file.schema_arrow, file.iter_batches(), parquet.ParquetWriter
    else:
        text = dict.fromkeys(csv.open_csv(source).schema.names, pa.string())
        parsing = csv.ParseOptions(newlines_in_values=True)
        batches = csv.open_csv(source, None, parsing, csv.ConvertOptions(column_types=text))
        schema, writer = batches.schema, csv.CSVWriter
    if output is None:
        return sum(map(len, batches))
    with writer(output, schema) as sink:
        return sum(sink.write_batch(batch) or len(batch) for batch in batches)


source, output = Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else None
for index, path in enumerate(sorted(source.rglob("*.parquet")) if source.is_dir() else [source]):
    copy(path, output and f"{output}.{index}")
