//! `GET /healthz` and `GET /readyz`

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::problem::Problem;
use crate::gateway::{Faults, Handle};

#[derive(Serialize, ToSchema)]
pub struct Health {
    #[schema(example = "ready")]
    status: &'static str,
}

pub fn is_probe(path: &str) -> bool {
    matches!(path, "/healthz" | "/readyz")
}

/// Say whether the engine runs, and every source listens and can acknowledge
#[utoipa::path(
    get,
    path = "/healthz",
    operation_id = "getHealth",
    responses((status = OK, body = Health))
)]
pub async fn health(State(gateway): State<Handle>) -> Result<Json<Health>, Problem> {
    let stuck = gateway.stuck_sources();
    if !stuck.is_empty() {
        let detail =
            format!("acknowledgements wait for the engine or the disk: {}", stuck.join(", "));
        return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail));
    }
    let not_ready = gateway.sources_not_ready().await?;
    if not_ready.is_empty() {
        return Ok(Json(Health { status: "ready" }));
    }
    let detail = format!("not listening yet: {}", not_ready.join(", "));
    Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail))
}

/// Say whether the gateway is healthy, no query has failed, and every source hears now
///
/// A restart mends neither of the last two, which is why `/healthz` leaves them out.
#[utoipa::path(
    get,
    path = "/readyz",
    operation_id = "getReadiness",
    responses((status = OK, body = Health))
)]
pub async fn readiness(State(gateway): State<Handle>) -> Result<Json<Health>, Problem> {
    let healthy = health(State(gateway.clone())).await?;
    let Faults { failed_queries, deaf_sources } = gateway.faults().await?;
    let causes = [("failed queries", failed_queries), ("sources that hear nothing", deaf_sources)];
    let causes = causes.iter().filter(|(_, names)| !names.is_empty());
    let causes: Vec<_> =
        causes.map(|(what, names)| format!("{what}: {}", names.join(", "))).collect();
    if causes.is_empty() {
        return Ok(healthy);
    }
    Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, causes.join("; ")))
}
