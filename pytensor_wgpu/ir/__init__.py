"""The device-free vocabulary shared by tensors and backends: dtypes, layouts and graphs."""
