//! Who is asking and whether they may. The API server is asked both.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use dashmap::DashMap;
use http::StatusCode;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use x509_parser::prelude::{FromDer, X509Certificate};

use super::PROBES;
use crate::api::with_causes;

const REMEMBERED_FOR: Duration = Duration::from_secs(10);
const MOST_REMEMBERED: usize = 512;

/// So that strangers cannot make berth flood the API server.
const MOST_REVIEWS_AT_ONCE: usize = 4;

/// The subject of a client certificate that the handshake has verified.
#[derive(Clone)]
pub(super) struct Certified {
    user: UserInfo,
    /// A connection can outlive its certificate.
    expires: SystemTime,
}

impl Certified {
    /// The common name is the user, and the organisations are the groups.
    pub(super) fn read(der: &[u8]) -> Option<Self> {
        let (_, certificate) = X509Certificate::from_der(der).ok()?;
        let subject = certificate.subject();
        let name = subject.iter_common_name().last()?.as_str().ok().filter(|name| !name.is_empty())?;
        let groups = subject.iter_organization().filter_map(|group| group.as_str().ok());
        let groups = groups.chain(["system:authenticated"]).map(str::to_owned).collect();
        let seconds = certificate.validity().not_after.timestamp().try_into().ok()?;
        Some(Self {
            user: UserInfo { username: Some(name.to_owned()), groups: Some(groups), ..UserInfo::default() },
            expires: SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))?,
        })
    }
}

/// Recent answers of the API server.
struct Memory<T>(DashMap<String, (T, Instant)>);

impl<T: Clone> Memory<T> {
    fn recall(&self, question: &str) -> Option<T> {
        self.0.get(question).filter(|entry| entry.1.elapsed() < REMEMBERED_FOR).map(|entry| entry.0.clone())
    }

    fn note(&self, question: String, answer: T) {
        self.0.retain(|_, (_, noted)| noted.elapsed() < REMEMBERED_FOR);
        if self.0.len() < MOST_REMEMBERED {
            self.0.insert(question, (answer, Instant::now()));
        }
    }
}

enum Denial {
    Unknown,
    Forbidden(String),
    /// The kind of review that failed, and why.
    Unavailable(&'static str, kube::Error),
}

pub(crate) struct Gatekeeper {
    pub(super) authenticator: Client,
    authorizer: Client,
    users: Memory<Option<UserInfo>>,
    verdicts: Memory<bool>,
    reviews: Semaphore,
}

/// Lets the probes through, and anything else only for a user whom the API server allows that path.
pub(super) async fn admit(
    State(gatekeeper): State<Arc<Gatekeeper>>,
    request: Request,
    next: Next,
) -> Response {
    if PROBES.contains(&request.uri().path()) {
        return next.run(request).await;
    }
    let (head, body) = request.into_parts();
    match gatekeeper.check(&head).await {
        Ok(()) => next.run(Request::from_parts(head, body)).await,
        Err(Denial::Unknown) => {
            let message = "a valid bearer token or client certificate is required\n";
            (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], message).into_response()
        }
        Err(Denial::Forbidden(message)) => (StatusCode::FORBIDDEN, message).into_response(),
        Err(Denial::Unavailable(kind, error)) => {
            tracing::warn!(kind, error = with_causes(&error), "cannot have a request reviewed");
            let message = format!("berth cannot create a {kind}; its log says why\n");
            (StatusCode::SERVICE_UNAVAILABLE, message).into_response()
        }
    }
}

impl Gatekeeper {
    pub(crate) fn new(authenticator: Client, authorizer: Client) -> Self {
        Self {
            authenticator,
            authorizer,
            users: Memory(DashMap::new()),
            verdicts: Memory(DashMap::new()),
            reviews: Semaphore::new(MOST_REVIEWS_AT_ONCE),
        }
    }

    async fn check(&self, request: &http::request::Parts) -> Result<(), Denial> {
        let certified = request.extensions.get::<Certified>().filter(|it| SystemTime::now() < it.expires);
        let user = match certified {
            Some(certified) => certified.user.clone(),
            None => self.authenticate(bearer_token(request).ok_or(Denial::Unknown)?).await?,
        };
        let (verb, path) = (request.method.as_str().to_lowercase(), request.uri.path());
        if self.authorize(&user, &verb, path).await? {
            return Ok(());
        }
        Err(Denial::Forbidden(format!(
            "user {:?} may not {verb} {path:?}\n",
            user.username.unwrap_or_default()
        )))
    }

    async fn authenticate(&self, token: &str) -> Result<UserInfo, Denial> {
        if let Some(user) = self.users.recall(token) {
            return user.ok_or(Denial::Unknown);
        }
        let spec = TokenReviewSpec { token: Some(token.to_owned()), audiences: None };
        let _turn = self.reviews.acquire().await;
        let review = Api::all(self.authenticator.clone())
            .create(&PostParams::default(), &TokenReview { spec, ..TokenReview::default() })
            .await
            .map_err(|error| Denial::Unavailable("TokenReview", error))?;
        let user = review.status.filter(|status| status.authenticated == Some(true)).and_then(|it| it.user);
        self.users.note(token.to_owned(), user.clone());
        user.ok_or(Denial::Unknown)
    }

    async fn authorize(&self, user: &UserInfo, verb: &str, path: &str) -> Result<bool, Denial> {
        let UserInfo { username, uid, groups, extra } = user.clone();
        let attributes = NonResourceAttributes { verb: Some(verb.to_owned()), path: Some(path.to_owned()) };
        let spec = SubjectAccessReviewSpec {
            user: username,
            uid,
            groups,
            extra,
            non_resource_attributes: Some(attributes),
            resource_attributes: None,
        };
        let question = format!("{spec:?}");
        if let Some(is_allowed) = self.verdicts.recall(&question) {
            return Ok(is_allowed);
        }
        let _turn = self.reviews.acquire().await;
        let review = Api::all(self.authorizer.clone())
            .create(&PostParams::default(), &SubjectAccessReview { spec, ..SubjectAccessReview::default() })
            .await
            .map_err(|error| Denial::Unavailable("SubjectAccessReview", error))?;
        let is_allowed = review.status.is_some_and(|status| status.allowed);
        self.verdicts.note(question, is_allowed);
        Ok(is_allowed)
    }
}

fn bearer_token(request: &http::request::Parts) -> Option<&str> {
    let (scheme, token) = request.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn answers_are_forgotten_soon_and_few_are_kept() {
        let memory = Memory(DashMap::new());
        (0..2 * MOST_REMEMBERED).for_each(|number| memory.note(number.to_string(), number));
        assert_eq!((memory.recall("7"), memory.0.len()), (Some(7), MOST_REMEMBERED));
        tokio::time::advance(REMEMBERED_FOR).await;
        assert_eq!(memory.recall("7"), None);
        memory.note("new".to_owned(), 1);
        assert_eq!((memory.recall("new"), memory.0.len()), (Some(1), 1));
    }
}
