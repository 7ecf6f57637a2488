//! Who may use the API, and for what.

mod origin;
mod scope;
mod throttle;
mod tokens;

use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;

pub use self::scope::Scope;
use self::throttle::Throttle;
pub use self::tokens::Tokens;
use self::tokens::{Fingerprint, Grant};
use super::clients::Client;
use super::problem::Problem;
use super::reloading::Reloading;

#[derive(Clone)]
pub struct Guard(Arc<Policy>);

struct Policy {
    /// The token that allows everything.
    master: Option<Fingerprint>,
    scoped: Option<Reloading<Tokens>>,
    has_tls: bool,
    throttle: Throttle,
}

impl Guard {
    /// With no token of either kind, the guard admits any program on this machine, but no web page
    /// that a browser on it happens to show.
    pub fn new(token: Option<&str>, file: Option<PathBuf>, has_tls: bool) -> anyhow::Result<Self> {
        let scoped =
            file.map(|file| Reloading::new(vec![file.clone()], move || Tokens::read(&file)));
        let (master, throttle) = (token.map(Fingerprint::of), Throttle::new());
        Ok(Self(Arc::new(Policy { master, scoped: scoped.transpose()?, has_tls, throttle })))
    }

    pub fn has_tokens(&self) -> bool {
        self.0.master.is_some() || self.0.scoped.is_some()
    }

    /// Whether a request that shows these `tokens` may post rows to `table`. A page of another site
    /// can make a browser send a `GET` that has no `Origin`, so that is told apart too.
    pub fn may_write(&self, table: &str, tokens: &[String], headers: &HeaderMap) -> bool {
        if !self.has_tokens() {
            let site = headers.get("sec-fetch-site");
            return site.is_none_or(|site| site == "none" || site == "same-origin")
                && origin::check(headers, self.0.has_tls).is_ok();
        }
        let mut grants = tokens.iter().filter_map(|it| self.grant(Some(&Fingerprint::of(it))));
        grants.any(|grant| grant.allows(&Scope::write(table)))
    }

    /// Gives what `look_up` finds for a `secret`, no faster than a guess at a token is answered.
    pub async fn throttled<T>(
        &self,
        client: &Client,
        secret: &str,
        look_up: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        // Guesses that are held back must not keep others from connecting.
        self.0.throttle.check((client.address, secret), look_up, || client.mark_waiting()).await
    }

    fn grant(&self, token: Option<&Fingerprint>) -> Option<Arc<Grant>> {
        if !self.has_tokens() || token.is_some() && token == self.0.master.as_ref() {
            return Some(Arc::new(Grant { name: None, scopes: vec![Scope::Admin] }));
        }
        self.0.scoped.as_ref()?.get().grant(token?)
    }
}

/// Who sent a request.
#[derive(Clone)]
pub struct Caller {
    grant: Arc<Grant>,
    token: Option<Fingerprint>,
    guard: Guard,
}

impl Caller {
    pub fn has(&self, scope: &Scope) -> bool {
        self.grant.allows(scope)
    }

    /// Refuses a caller that lacks `scope`.
    pub fn need(&self, scope: &Scope) -> Result<(), Problem> {
        if self.has(scope) {
            return Ok(());
        }
        let name = self.grant.name.as_deref().unwrap_or_default();
        let detail = format!("this needs the scope `{scope}`, which the token `{name}` lacks");
        Err(Problem::new(StatusCode::FORBIDDEN, detail))
    }

    /// Asks anew, for a response that has gone on since the token was looked up.
    pub fn still_has(&self, scope: &Scope) -> bool {
        self.guard.grant(self.token.as_ref()).is_some_and(|grant| grant.allows(scope))
    }
}

/// Refuses a request with no good token, and gives any other its [`Caller`].
pub async fn identify(
    State(guard): State<Guard>,
    Extension(client): Extension<Arc<Client>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let sent = bearer(request.headers()).filter(|_| guard.has_tokens());
    let token = sent.map(Fingerprint::of);
    let look_up = || guard.grant(token.as_ref());
    let grant = match sent {
        Some(sent) => guard.throttled(&client, sent, look_up).await,
        None => look_up(),
    };
    let Some(grant) = grant else {
        let detail = match token {
            None => "this gateway needs a token: `Authorization: Bearer …`, or `--token`",
            Some(_) => "the token is wrong or has been revoked",
        };
        return Err(Problem::new(StatusCode::UNAUTHORIZED, detail));
    };
    client.mark_busy();
    request.extensions_mut().insert(Caller { grant, token, guard });
    Ok(next.run(request).await)
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// A browser sends no token unasked, so only a gateway without tokens needs this.
pub async fn refuse_other_sites(
    State(guard): State<Guard>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if !guard.has_tokens() {
        origin::check(request.headers(), guard.0.has_tls)
            .map_err(|detail| Problem::new(StatusCode::FORBIDDEN, detail))?;
    }
    Ok(next.run(request).await)
}

/// What a token is allowed.
#[derive(Serialize, ToSchema)]
pub struct Access {
    /// Its name in the file of tokens, if it is from there.
    name: Option<String>,
    /// Each is `read`, `write:TABLE` or `admin`.
    scopes: Vec<String>,
}

/// Say what the request's token is allowed
#[utoipa::path(
    get,
    path = "/v1/access",
    operation_id = "getAccess",
    responses((status = OK, body = Access))
)]
pub async fn whoami(Extension(Caller { grant, .. }): Extension<Caller>) -> Json<Access> {
    let scopes = grant.scopes.iter().map(Scope::to_string).collect();
    Json(Access { name: grant.name.clone(), scopes })
}
