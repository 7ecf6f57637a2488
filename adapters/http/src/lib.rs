//! HTTP devices for Transom.
