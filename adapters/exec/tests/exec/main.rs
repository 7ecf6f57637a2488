//! The adapters on real processes.

#![cfg(test)]

mod command;
mod program;
mod script;
