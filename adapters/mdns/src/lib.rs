//! DNS-SD discovery for Transom.
