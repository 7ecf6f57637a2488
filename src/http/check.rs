//! `POST /v1/check`

use axum::extract::State;
use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;

use super::access::{Caller, Scope};
use super::problem::Problem;
use super::upload::Upload;
use crate::format::text;
use crate::gateway::Handle;
use crate::sql::{self, Diagnostic, Severity};

#[derive(Serialize, ToSchema)]
pub struct Verdict {
    /// None if all is well.
    remarks: Vec<Mark>,
}

/// A mistake, and the text that it is in.
#[derive(Serialize, ToSchema)]
pub struct Mark {
    /// `error` or `warning`.
    severity: &'static str,
    detail: String,
    line: usize,
    column: usize,
    /// How many characters come before it.
    start: usize,
    /// How many characters come before its end.
    end: usize,
}

/// Find the mistakes in statements, and carry out none
///
/// Each statement may use what those before it would define. Needs `read`.
#[utoipa::path(
    post,
    path = "/v1/check",
    operation_id = "checkStatements",
    request_body(content = Option<String>, content_type = "text/plain", example = "SELECT nmae FROM sys.services"),
    responses((status = OK, body = Verdict))
)]
pub async fn check(
    State(gateway): State<Handle>,
    Extension(caller): Extension<Caller>,
    body: Upload,
) -> Result<Json<Verdict>, Problem> {
    caller.need(&Scope::Read)?;
    let source = text::read_all(&body.bytes[..]).map_err(Problem::bad_request)?;
    let found = match sql::parse_request(&source) {
        Ok(statements) => gateway.check(statements).await?,
        Err(error) => vec![error],
    };
    Ok(Json(Verdict { remarks: found.iter().map(|found| Mark::of(found, &source)).collect() }))
}

impl Mark {
    fn of(diagnostic: &Diagnostic, source: &str) -> Self {
        let characters = |offset| source[..source.floor_char_boundary(offset)].chars().count();
        let (line, column) = diagnostic.line_column(source);
        Self {
            severity: if diagnostic.severity == Severity::Error { "error" } else { "warning" },
            detail: diagnostic.to_string(),
            line,
            column,
            start: characters(diagnostic.span.start),
            end: characters(diagnostic.span.end),
        }
    }
}
