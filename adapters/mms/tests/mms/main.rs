//! The senders against mocks and the simulated carrier, on loopback.

#![cfg(test)]

mod carrier;
mod delivery;
mod twilio;
