//! The serving certificate and the authorities for client certificates. Both may change while berth runs.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, crypto, version};

#[derive(Default)]
pub(crate) struct TlsOptions {
    /// The certificate's file and its key's. Without them, berth signs its own.
    pub serving: Option<(PathBuf, PathBuf)>,
    /// Without it, berth trusts the authority that the API server does.
    pub client_ca: Option<PathBuf>,
    pub only_tls13: bool,
}

/// Each as PEM.
#[derive(Clone, Default, PartialEq)]
struct Material {
    chain: Vec<u8>,
    key: Vec<u8>,
    authorities: Vec<u8>,
}

struct State {
    /// What does not come from a file.
    in_memory: Material,
    /// What was last read, even if it was of no use. `None` if a file could not be read.
    last_read: Option<Material>,
    acceptor: TlsAcceptor,
}

pub(crate) struct Tls {
    options: TlsOptions,
    state: Mutex<State>,
}

impl Tls {
    pub(crate) fn new(options: TlsOptions) -> Result<Self> {
        let mut in_memory = Material::default();
        if options.serving.is_none() {
            let own =
                rcgen::generate_simple_self_signed(["localhost", "127.0.0.1", "::1"].map(String::from))?;
            (in_memory.chain, in_memory.key) =
                (own.cert.pem().into(), own.signing_key.serialize_pem().into());
        }
        let material = options.read(in_memory.clone())?;
        let acceptor = options.build(&material)?;
        Ok(Self { options, state: Mutex::new(State { in_memory, last_read: Some(material), acceptor }) })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn wants_cluster_authority(&self) -> bool {
        self.options.client_ca.is_none()
    }

    pub(super) fn set_cluster_authority(&self, pem: Vec<u8>) {
        self.state().in_memory.authorities = pem;
    }

    /// Reads the files afresh, which costs less than the handshake. Half a rotation changes nothing.
    pub(super) fn acceptor(&self) -> TlsAcceptor {
        let mut state = self.state();
        let material = self.options.read(state.in_memory.clone());
        if material.as_ref().ok() != state.last_read.as_ref() {
            state.last_read = material.as_ref().ok().cloned();
            match material.and_then(|material| self.options.build(&material)) {
                Ok(acceptor) => state.acceptor = acceptor,
                Err(error) => {
                    tracing::warn!(error = format!("{error:#}"), "keeping the earlier certificates")
                }
            }
        }
        state.acceptor.clone()
    }
}

impl TlsOptions {
    fn read(&self, mut material: Material) -> Result<Material> {
        let read =
            |path: &Path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        if let Some((chain, key)) = &self.serving {
            (material.chain, material.key) = (read(chain)?, read(key)?);
        }
        if let Some(path) = &self.client_ca {
            material.authorities = read(path)?;
        }
        Ok(material)
    }

    fn build(&self, material: &Material) -> Result<TlsAcceptor> {
        #[allow(deprecated, reason = "the Kubernetes client links ring already")]
        let provider = Arc::new(crypto::ring::default_provider());
        let verifier = if material.authorities.is_empty() && self.client_ca.is_none() {
            WebPkiClientVerifier::no_client_auth()
        } else {
            let source =
                self.client_ca.as_ref().map_or("the cluster's client-ca-file", |_| "--client-ca-file");
            let mut roots = RootCertStore::empty();
            for authority in certificates(&material.authorities, source)? {
                roots.add(authority).with_context(|| format!("cannot use {source}"))?;
            }
            WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider))
                .allow_unauthenticated()
                .build()?
        };
        let chain = certificates(&material.chain, "--tls-cert-file")?;
        // The parser's own error can quote the key.
        let key = PrivateKeyDer::from_pem_slice(&material.key)
            .ok()
            .context("--tls-private-key-file holds no unencrypted PEM private key")?;
        let versions: &[_] =
            if self.only_tls13 { &[&version::TLS13] } else { &[&version::TLS13, &version::TLS12] };
        let config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .context("cannot use --tls-cert-file with --tls-private-key-file")?;
        Ok(TlsAcceptor::from(Arc::new(config)))
    }
}

fn certificates(pem: &[u8], source: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    ensure!(!found.is_empty(), "{source} holds no PEM certificate");
    Ok(found)
}
