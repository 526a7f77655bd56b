//! Talking to the API server.

mod collection;
mod condition;
mod connect;
mod decoder;
mod election;
mod events;
mod fence;
mod grpc;
mod guard;
mod http;
mod informer;
#[cfg(test)]
mod informer_tests;
mod installed;
mod mirror;
mod pool;
mod reader;
mod reply;

mod streams;
mod throttle;
mod transport;
mod watcher;

pub(crate) use condition::write_condition;
pub(crate) use connect::{Cluster, Connection};
pub(crate) use election::{Election, Elector, host_of_berth, is_berth};
pub(crate) use events::{EventWriter, QueuedEvent};
pub(crate) use fence::Fence;
pub(crate) use grpc::GrpcChannels;
pub(crate) use http::HttpPools;
pub(crate) use informer::{Informer, ListProblems, watches_for_services};
pub(crate) use installed::{Installed, flag_of, live_holder};
pub(crate) use mirror::Mirror;
pub(crate) use reply::PROTOBUF;

pub(crate) use throttle::{RateLimit, Throttle};
pub(crate) use transport::LiveTransport;

use std::error::Error;

/// An error with its causes. The outer layers of a connection error say nothing on their own.
pub(crate) fn with_causes(error: &(dyn Error + 'static)) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |error| (*error).source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = if text.is_empty() { cause } else { format!("{text}: {cause}") };
        }
    }
    text
}
