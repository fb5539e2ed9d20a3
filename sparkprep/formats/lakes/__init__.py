"""Delta and Iceberg tables. `deltalake` and `pyiceberg` say which files hold a version's rows."""
