//! A PostgreSQL sink for Transom.
