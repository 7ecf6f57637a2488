//! The adapter against the embedded broker, on real sockets.

#![cfg(test)]

mod broker;
mod conformance;
mod discovery;
mod durability;
mod embedded;
mod outage;
mod puppet;
mod rig;
mod service;
mod sink;
mod source;
