//! Tests that drive the engine directly, on a virtual clock.

mod aql;
mod calls;
mod compaction;
mod edits;
mod indexing;
mod language;
mod limits;
mod oracle;
mod outages;
mod recovery;
mod reload;
mod rig;
mod scaling;
mod simulation;
mod state;
mod writes;
