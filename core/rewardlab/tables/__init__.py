"""Reading and writing CSV, JSON, Parquet and Excel files, for tasks and logs alike."""
