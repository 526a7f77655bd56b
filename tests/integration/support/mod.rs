//! What the integration tests share.

pub mod control_plane;
pub mod objects;
pub mod scheduler;
pub mod wait;
