//! The adapter on real sockets, against scripted devices and the simulated camera.

#![cfg(test)]

mod blocks;
mod calls;
mod camera;
mod conformance;
mod discovery;
mod events;
mod gateway;
mod puppet;
mod sensor;
