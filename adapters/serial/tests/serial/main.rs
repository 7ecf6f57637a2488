//! The serial adapters against simulated devices, on real ptys and sockets.

#![cfg(test)]

mod conformance;
mod heads;
mod rig;
mod sensors;
