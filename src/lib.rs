//! Transom runs continuous SQL over the sensors and devices of a building.

mod calendar;
mod expr;
mod sql;
