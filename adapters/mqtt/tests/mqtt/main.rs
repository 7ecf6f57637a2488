//! The adapter against the embedded broker, on real sockets.

#![cfg(test)]

mod outage;
mod rig;
mod sink;
mod source;
