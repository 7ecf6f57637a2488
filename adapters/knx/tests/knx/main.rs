//! The adapter against the simulated router, and exports from ETS.

#![cfg(test)]

mod ets;
mod links;
mod rig;
mod services;
mod sources;
