//! Tests that drive the engine directly, on a virtual clock.

mod recovery;
mod reload;
mod rig;
mod state;
