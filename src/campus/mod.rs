//! What a driver needs to join its engine to others, apart from the sockets: when to send what over
//! a bridge, how that is written, and what a manager must do about what its nodes say.

mod courier;
pub mod nodes;
pub mod placement;
mod review;
#[cfg(any(test, feature = "workbench"))]
pub mod simulation;
#[cfg(test)]
mod tests;
pub mod wire;
#[cfg(feature = "workbench")]
pub mod workbench;

pub use courier::{Courier, HEARTBEAT, Letter};
pub use review::{Sighted, Task, attribute, is_part_of, review, statement, stopping};
