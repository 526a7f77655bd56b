//! What the integration tests share.

pub mod browser;
pub mod cluster;
pub mod command;
pub mod control_plane;
pub mod devices;
pub mod extender;
pub mod floating_ips;
pub mod https;
pub mod kubelet;
pub mod objects;
pub mod provider;
pub mod proxy;
pub mod scheduler;
pub mod shadow;
pub mod stand_ins;
pub mod volumes;
pub mod wait;
