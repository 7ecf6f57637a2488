//! The work on history that is done off the engine's thread.

mod load;
mod upkeep;

pub use load::Loaded;
pub use upkeep::run;
