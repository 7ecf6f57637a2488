//! Tests that drive the engine directly, on a virtual clock.

mod rig;
mod state;
