//! The read-only page. It is static files, and gets its figures from the answer routes.

use axum::Router;
use axum::routing::get;
use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};

/// Nothing from another site, and no string ever becomes markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

const FILES: [(&str, &str, &str); 10] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("style.css")),
    ("/page/main.js", SCRIPT, include_str!("main.js")),
    ("/page/dom.js", SCRIPT, include_str!("dom.js")),
    ("/page/overview.js", SCRIPT, include_str!("overview.js")),
    ("/page/nodes.js", SCRIPT, include_str!("nodes.js")),
    ("/page/panel.js", SCRIPT, include_str!("panel.js")),
    ("/page/freshness.js", SCRIPT, include_str!("freshness.js")),
    ("/page/map.js", SCRIPT, include_str!("map.js")),
    ("/page/explanation.js", SCRIPT, include_str!("explanation.js")),
];
const SCRIPT: &str = "text/javascript; charset=utf-8";

pub(super) fn routes() -> Router {
    FILES.into_iter().fold(Router::new(), |routes, (path, content_type, content)| {
        let headers = [
            (CONTENT_TYPE, content_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        routes.route(path, get(async move || (headers, content)))
    })
}
