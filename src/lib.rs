//! Transom runs continuous SQL over the sensors and devices of a building.
//!
//! This library is the `transom` command. Adapters are written against `transom-sdk`.

mod adapters;
mod aql;
mod campus;
mod catalog;
mod cli;
mod ddl;
mod engine;
mod expr;
mod format;
#[cfg(any(test, feature = "workbench"))]
#[doc(hidden)]
pub mod fuzz;
mod gateway;
mod http;
mod plan;
mod replay;
mod rule_tests;
mod rules;
mod sql;
mod store;
#[cfg(feature = "workbench")]
#[doc(hidden)]
pub mod workbench;

use std::process::ExitCode;

use transom_sdk::Adapter;

#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the `transom` command with this process's arguments.
///
/// The status is 0, 1 when rules, input or a test are at fault, or 2 for wrong usage.
pub fn main() -> ExitCode {
    cli::main()
}

/// As [`main`], with more adapters. One that has the name of a built-in adapter takes its place.
pub fn main_with(adapters: fn() -> Vec<Box<dyn Adapter>>) -> ExitCode {
    adapters::add(adapters);
    main()
}
