"""The one reader of tables: CSV, TSV, JSON or Parquet, told apart by content."""
