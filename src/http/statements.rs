//! `POST /v1/sql`

use axum::extract::State;
use axum::{Extension, Json};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::access::{Caller, Scope};
use super::problem::{Details, Problem};
use super::upload::Upload;
use crate::format::json::RowObject;
use crate::format::text;
use crate::gateway::{Failure, Handle, Outcome};
use crate::sql::ast::{Statement, StatementKind};
use crate::sql::{self, Diagnostic};

#[derive(Serialize, ToSchema)]
pub struct Results {
    /// One for each statement.
    results: Vec<StatementResult>,
}

#[derive(Serialize, ToSchema)]
pub struct StatementResult {
    /// In order, if the statement is one that answers with rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    columns: Option<Vec<String>>,
    #[schema(value_type = Vec<Object>)]
    rows: Vec<Value>,
    /// How many rows an `INSERT`, `UPDATE` or `DELETE` touched.
    #[serde(skip_serializing_if = "Option::is_none")]
    changed: Option<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<Remark>,
}

/// Something about a place in the statements.
#[derive(Serialize, ToSchema)]
pub struct Remark {
    detail: String,
    line: u64,
    column: u64,
    /// The statement with the place marked, for a terminal.
    excerpt: String,
}

/// Carry out statements
///
/// A syntax error or a missing scope runs nothing. Any other error stops there, and what came
/// before it stays done. Needs `read`; `write:TABLE` too to change rows; and `admin` to define
/// anything, admit a service or take an action.
#[utoipa::path(
    post,
    path = "/v1/sql",
    operation_id = "runStatements",
    request_body(content = Option<String>, content_type = "text/plain", example = "SHOW TABLES"),
    responses(
        (status = OK, body = Results),
        (status = PAYLOAD_TOO_LARGE, body = Details, content_type = "application/problem+json"),
        (status = INSUFFICIENT_STORAGE, body = Details, content_type = "application/problem+json"),
    )
)]
pub async fn run(
    State(gateway): State<Handle>,
    Extension(caller): Extension<Caller>,
    body: Upload,
) -> Result<Json<Results>, Problem> {
    caller.need(&Scope::Read)?;
    let source = text::read_all(&body.bytes[..]).map_err(Problem::bad_request)?;
    let statements = tokio::task::block_in_place(|| sql::parse(&source));
    let statements = statements.map_err(|error| problem(&error, &source))?;
    for statement in &statements {
        caller.need(&needed_scope(&gateway, &caller, statement).await?)?;
    }
    let mut results = Vec::new();
    for statement in statements {
        let mut problem = match gateway.execute(statement).await {
            Ok(outcome) => {
                results.push(StatementResult::of(outcome, &source));
                continue;
            }
            Err(Failure::Statement(error)) => problem(&error, &source),
            Err(failure) => failure.into(),
        };
        problem.details.results = Some(results);
        return Err(problem);
    }
    Ok(Json(Results { results }))
}

async fn needed_scope(
    gateway: &Handle,
    caller: &Caller,
    statement: &Statement,
) -> Result<Scope, Failure> {
    let is_in_doubt =
        matches!(statement.kind, StatementKind::Select(_)) && !caller.has(&Scope::Admin);
    if is_in_doubt && gateway.would_act(statement.clone()).await? {
        return Ok(Scope::Admin);
    }
    Ok(Scope::needed_by(statement))
}

impl StatementResult {
    fn of(Outcome { answer, changed, warnings }: Outcome, source: &str) -> Self {
        let rows = answer.iter().flat_map(|answer| {
            answer.rows.iter().map(|row| json!(RowObject(&answer.columns, row)))
        });
        Self {
            rows: rows.collect(),
            columns: answer.map(|answer| answer.columns.iter().map(ToString::to_string).collect()),
            changed,
            warnings: warnings.iter().map(|warning| Remark::of(warning, source)).collect(),
        }
    }
}

impl Remark {
    fn of(diagnostic: &Diagnostic, source: &str) -> Self {
        let (line, column) = diagnostic.line_column(source);
        let excerpt = diagnostic.render("statement", source, false);
        Self { detail: diagnostic.to_string(), line: line as u64, column: column as u64, excerpt }
    }
}

pub fn problem(error: &Diagnostic, source: &str) -> Problem {
    let Remark { detail, line, column, excerpt } = Remark::of(error, source);
    let mut problem = Problem::bad_request(detail);
    (problem.details.line, problem.details.column) = (Some(line), Some(column));
    problem.details.excerpt = Some(excerpt);
    problem
}
