//! KNXnet/IP for Transom.
