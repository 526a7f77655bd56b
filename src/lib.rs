//! A Kubernetes scheduler.
