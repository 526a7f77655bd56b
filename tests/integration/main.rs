//! Tests that run berth against a real control plane. They form one binary, so that they link once.

mod assets;
mod command_line;
mod differential;
mod examples;
mod faults;
mod scheduling;
pub mod support;
