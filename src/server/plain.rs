//! The plain listener, which trusts whoever can reach it.

use std::convert::Infallible;
use std::net::IpAddr;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::HOST;
use http::uri::Authority;
use tokio::net::TcpListener;

use super::listen::{accept, converse};

pub(crate) async fn serve_plain(listener: TcpListener, mut routes: Router) -> Infallible {
    if listener.local_addr().is_ok_and(|address| address.ip().to_canonical().is_loopback()) {
        routes = routes.layer(from_fn(refuse_foreign_hosts));
    }
    accept(listener, |stream| converse(stream, routes.clone(), None)).await
}

/// A web page can point a name of its own at loopback, but its requests then carry that name.
async fn refuse_foreign_hosts(request: Request, next: Next) -> Response {
    if request.headers().get_all(HOST).iter().all(|host| is_local(host.as_bytes())) {
        next.run(request).await
    } else {
        (StatusCode::FORBIDDEN, "the Host header must be localhost or a loopback address\n").into_response()
    }
}

fn is_local(host: &[u8]) -> bool {
    Authority::try_from(host).is_ok_and(|authority| {
        let name = authority.host();
        let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
        !host.contains(&b'@')
            && (name.eq_ignore_ascii_case("localhost")
                || address.is_ok_and(|address| address.to_canonical().is_loopback()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_names_are_local_and_any_port_is_because_ports_get_forwarded() {
        for host in ["localhost", "LOCALHOST:8080", "127.0.0.1:10251", "127.0.0.2", "[::1]:10251"] {
            assert!(is_local(host.as_bytes()), "{host}");
        }
        for host in
            ["", "example.com", "localhost.example.com", "127.0.0.1.example.com", "192.0.2.1", "a@localhost"]
        {
            assert!(!is_local(host.as_bytes()), "{host}");
        }
    }
}
