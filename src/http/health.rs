//! `GET /healthz`

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::problem::Problem;
use crate::gateway::Handle;

#[derive(Serialize, ToSchema)]
pub struct Health {
    #[schema(example = "ready")]
    status: &'static str,
}

/// Say whether the engine runs, and every source listens and can acknowledge
#[utoipa::path(
    get,
    path = "/healthz",
    operation_id = "getHealth",
    responses((status = OK, body = Health))
)]
pub async fn readiness(State(gateway): State<Handle>) -> Result<Json<Health>, Problem> {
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
