//! Simulated devices that speak real protocols.
