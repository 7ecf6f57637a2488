//! What the language says about services, a claim at a time, with devices that are answered by hand.

mod choosing;
mod desk;
mod explaining;
mod failing;
mod keeping;
mod making;
mod scale;
mod services;
