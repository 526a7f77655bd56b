//! Tests that run berth against a real control plane. They form one binary, so that they link once.

mod answers;
mod assets;
mod command_line;
mod connection;
mod devices;
mod differential;
mod drain;
mod election;
mod examples;
mod extenders;
mod faults;
mod floating_ip;
mod gangs;
mod install;
mod kube_cluster;
mod monitoring;
mod preemption;
mod preflight;
mod queues;
mod scheduling;
mod serving;
mod sharing;
mod static_pod;
pub mod support;
mod volumes;
