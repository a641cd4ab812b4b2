"""The one reader of tables: CSV, TSV, JSON lines, a JSON list or Parquet, told apart by content."""
