//! kubectl's flags for choosing a cluster and a namespace.

use std::path::PathBuf;

use clap::Args;

use crate::api::Cluster;

#[derive(Args)]
pub(super) struct Access {
    /// The cluster [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    /// The namespace, where none is named [default: the context's, or default]
    #[arg(short, long, value_name = "NAME")]
    pub namespace: Option<String>,
}

impl Access {
    pub(super) async fn cluster(&self) -> anyhow::Result<Cluster> {
        Cluster::find_context(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }

    pub(super) fn names_a_cluster(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    pub(super) fn namespace_in<'a>(&'a self, cluster: Option<&'a Cluster>) -> &'a str {
        self.namespace.as_deref().or(cluster.map(Cluster::namespace)).unwrap_or("default")
    }
}
