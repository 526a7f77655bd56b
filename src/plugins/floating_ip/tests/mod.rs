//! The plugin in the real core, against an API server and a provider in memory.

mod api;
mod binding;
mod configuration;
mod filtering;
mod objects;
mod properties;
mod releasing;
mod site;
mod workloads;
