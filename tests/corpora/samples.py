"""Small files in binary formats."""

from io import BytesIO

import pyarrow as pa
import pyarrow.parquet as pq


def parquet(rows, **options):
    file = BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file, **options)
    return file.getvalue()
