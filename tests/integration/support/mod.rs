//! What the integration tests share.

pub mod cluster;
pub mod control_plane;
pub mod driver;
pub mod https;
pub mod objects;
pub mod proxy;
pub mod scheduler;
pub mod volumes;
pub mod wait;
