//! Transom runs continuous SQL over the sensors and devices of a building.

mod calendar;
mod catalog;
mod engine;
mod expr;
mod plan;
mod sql;
