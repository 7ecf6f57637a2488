//! The store on real files, under a driver with a virtual clock.

mod backlogs;
mod broker;
mod checkpoints;
mod damage;
mod edits;
mod fixture;
mod history;
mod keeping;
mod secrets;
mod simulation;
mod site;
