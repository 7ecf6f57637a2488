//! MQTT sources and sinks for Transom.
