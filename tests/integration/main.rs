//! Tests that run berth against a real control plane. They form one binary, so that they link once.

mod assets;
mod differential;
pub mod support;
