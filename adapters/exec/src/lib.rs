//! Programs as services for Transom.
