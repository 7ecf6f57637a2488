//! Transom runs continuous SQL over the sensors and devices of a building.
//!
//! This library is the `transom` command. Adapters are written against `transom-sdk`.

mod adapters;
mod calendar;
mod catalog;
mod cli;
mod engine;
mod expr;
mod format;
mod gateway;
mod http;
mod plan;
mod replay;
mod rules;
mod sql;

pub use cli::main;
