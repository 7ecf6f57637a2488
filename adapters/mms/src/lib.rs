//! MMS senders for Transom.
