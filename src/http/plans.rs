//! `GET /v1/queries/{name}/plan`

use axum::extract::{Path, State};
use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;

use super::access::{Caller, Scope};
use super::problem::{Details, Problem};
use crate::gateway::Handle;

/// One line of `EXPLAIN`, with its figures.
#[derive(Serialize, ToSchema)]
pub struct PlanStep {
    /// 0 for the result. A step's inputs follow it, one deeper.
    depth: usize,
    /// For people. Its wording may change.
    title: String,
    /// What bounds its state, if it has any.
    keeps: Option<String>,
    /// How many changes it has given since the query or the gateway started.
    rows: u64,
    /// How many bytes its state would take to save.
    state_bytes: usize,
}

/// Get a query's plan, with what each step has done and holds
///
/// Needs `read`.
#[utoipa::path(
    get,
    path = "/v1/queries/{name}/plan",
    operation_id = "getPlan",
    params(("name" = String, Path, example = "shots")),
    responses(
        (status = OK, body = Vec<PlanStep>),
        (status = NOT_FOUND, body = Details, content_type = "application/problem+json"),
    )
)]
pub async fn plan(
    State(gateway): State<Handle>,
    Extension(caller): Extension<Caller>,
    Path(query): Path<String>,
) -> Result<Json<Vec<PlanStep>>, Problem> {
    caller.need(&Scope::Read)?;
    let steps = gateway.plan(query).await?.into_iter().map(|(line, figures)| PlanStep {
        depth: line.depth,
        title: line.title,
        keeps: line.keeps,
        rows: figures.rows,
        state_bytes: figures.state_bytes,
    });
    Ok(Json(steps.collect()))
}
