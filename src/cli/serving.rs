//! The flags that say where and how the routes are served.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use clap::{Args, ValueEnum};

use crate::live::{SecureServing, Serving};
use crate::server::TlsOptions;

#[derive(Args)]
#[command(next_help_heading = "Serving")]
pub(super) struct ServingArgs {
    /// Where to serve plain HTTP with no authentication, such as 127.0.0.1:10251
    #[arg(long, value_name = "ADDRESS", default_value = "off", value_parser = listen_address)]
    listen: ListenAddress,

    /// Where to serve HTTPS; 0 is off
    #[arg(long, value_name = "PORT", default_value_t = 10259)]
    secure_port: u16,

    /// The address for --secure-port
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    bind_address: IpAddr,

    /// The serving certificate and its chain, as PEM [default: a self-signed one]
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,

    /// The key for --tls-cert-file
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,

    /// The oldest TLS version to accept
    #[arg(long, value_name = "VERSION", default_value = "VersionTLS12")]
    tls_min_version: TlsVersion,

    /// The authorities for client certificates, as PEM [default: the API server's]
    #[arg(long, value_name = "FILE")]
    client_ca_file: Option<PathBuf>,

    /// Where to send TokenReviews [default: the cluster that berth schedules for]
    #[arg(long, value_name = "FILE")]
    authentication_kubeconfig: Option<PathBuf>,

    /// Where to send SubjectAccessReviews [default: the cluster that berth schedules for]
    #[arg(long, value_name = "FILE")]
    authorization_kubeconfig: Option<PathBuf>,
}

#[derive(Clone)]
struct ListenAddress(Option<SocketAddr>);

fn listen_address(text: &str) -> Result<ListenAddress, std::net::AddrParseError> {
    (text != "off").then(|| text.parse()).transpose().map(ListenAddress)
}

#[derive(Clone, Copy, PartialEq, PartialOrd, ValueEnum)]
enum TlsVersion {
    #[value(name = "VersionTLS10", alias = "VersionTLS11", hide = true)]
    Obsolete,
    #[value(name = "VersionTLS12")]
    Tls12,
    #[value(name = "VersionTLS13")]
    Tls13,
}

impl ServingArgs {
    pub(super) fn resolve(self) -> Serving {
        if self.tls_min_version == TlsVersion::Obsolete {
            tracing::warn!("--tls-min-version has no effect: berth speaks nothing older than TLS 1.2");
        }
        let secure = SecureServing {
            address: SocketAddr::new(self.bind_address, self.secure_port),
            tls: TlsOptions {
                serving: self.tls_cert_file.zip(self.tls_private_key_file),
                client_ca: self.client_ca_file,
                only_tls13: self.tls_min_version == TlsVersion::Tls13,
            },
            authentication_kubeconfig: self.authentication_kubeconfig,
            authorization_kubeconfig: self.authorization_kubeconfig,
        };
        Serving { plain: self.listen.0, secure: (self.secure_port != 0).then_some(secure) }
    }
}
