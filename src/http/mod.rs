//! The HTTP API of a running gateway.

mod blobs;
mod changes;
mod decisions;
mod guard;
mod problem;
mod rows;
mod statements;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use serde_json::json;

pub use self::guard::Guard;
use self::problem::Problem;
use crate::gateway::Handle;

const MAX_BODY_BYTES: usize = 16 << 20;

pub fn router(gateway: Handle, guard: Guard) -> Router {
    Router::new()
        .route("/v1/sql", post(statements::run))
        .route("/v1/tables/{name}/rows", get(rows::present).post(rows::insert))
        .route("/v1/tables/{name}/changes", get(changes::watch))
        .route("/v1/blobs/{sha256}", get(blobs::by_digest))
        .route("/v1/decisions", get(decisions::latest))
        .route("/healthz", get(health))
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such route"))
        .layer(middleware::from_fn_with_state(guard, guard::check))
        // A provider comes from outside, under the public name, and the link is its credential.
        .route("/v1/links/{token}", get(blobs::by_link))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::map_response(problem::from_rejection))
        .with_state(gateway)
}

async fn health(State(gateway): State<Handle>) -> Result<Json<serde_json::Value>, Problem> {
    let deaf = gateway.deaf_sources().await?;
    if deaf.is_empty() {
        return Ok(Json(json!({ "status": "ready" })));
    }
    let detail = format!("not listening yet: {}", deaf.join(", "));
    Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail))
}

fn accepts(headers: &HeaderMap, media_type: &str) -> bool {
    let accepted = headers.get_all(header::ACCEPT).into_iter().filter_map(|v| v.to_str().ok());
    accepted.flat_map(|list| list.split(',')).any(|item| essence(item) == media_type)
}

/// A media type without its parameters.
fn essence(media_type: &str) -> String {
    media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}
