//! ONVIF cameras for Transom.
