//! `GET /v1/decisions`

use axum::Json;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;

use super::problem::Problem;
use crate::engine::Decision;
use crate::gateway::Handle;

const DEFAULT_LIMIT: usize = 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    query: Option<String>,
    service: Option<String>,
    id: Option<u64>,
    limit: Option<usize>,
}

impl Filter {
    fn takes(&self, decision: &Decision) -> bool {
        let is_its_query =
            |name: &String| decision.query.as_ref().is_some_and(|q| q.eq_ignore_ascii_case(name));
        self.id.is_none_or(|id| decision.id == id)
            && self.query.as_ref().is_none_or(is_its_query)
            && self.service.as_ref().is_none_or(|service| decision.involves(service))
    }
}

pub async fn latest(
    State(gateway): State<Handle>,
    Query(filter): Query<Filter>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let limit = filter.limit.unwrap_or(DEFAULT_LIMIT);
    let decisions = gateway.decisions(limit, move |decision| filter.takes(decision)).await?;
    // Many clients accept plain text as a second choice.
    if super::accepts(&headers, "text/plain") && !super::accepts(&headers, "application/json") {
        let texts: Vec<_> =
            decisions.iter().map(|d| format!("{}\n", d.to_string().trim_end())).collect();
        return Ok(texts.join("\n").into_response());
    }
    Ok(Json(decisions.iter().map(Decision::to_json).collect::<Vec<_>>()).into_response())
}
