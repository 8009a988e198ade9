"""DataFrames, Parquet and Arrow: from columns to rows."""
