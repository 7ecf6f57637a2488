//! CoAP devices for Transom.
