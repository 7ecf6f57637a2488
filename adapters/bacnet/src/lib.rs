//! BACnet/IP for Transom.
