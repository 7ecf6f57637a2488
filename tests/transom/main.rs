//! Tests of the real binary, over real sockets.

#![cfg(test)]

mod access;
mod api;
mod burst;
mod cli;
mod client;
mod devices;
mod disk;
mod golden;
mod kills;
mod restarts;
mod rule_tests;
mod support;
mod surveillance;
