//! `POST /v1/sql`

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use serde_json::{Value, json};

use super::problem::Problem;
use crate::format::json::RowObject;
use crate::format::text;
use crate::gateway::{Failure, Handle, Outcome};
use crate::sql::{self, Diagnostic};

/// A syntax error runs nothing. Any other error stops there, and what came before it stays done.
pub async fn run(State(gateway): State<Handle>, body: Bytes) -> Result<Json<Value>, Problem> {
    let source = text::read_all(&body[..]).map_err(Problem::bad_request)?;
    let statements = sql::parse(&source).map_err(|error| problem(&error, &source))?;
    let mut results = Vec::new();
    for statement in statements {
        let problem = match gateway.execute(statement).await {
            Ok(outcome) => {
                results.push(result(&outcome, &source));
                continue;
            }
            Err(Failure::Statement(error)) => problem(&error, &source),
            Err(failure) => failure.into(),
        };
        return Err(problem.with("results", results));
    }
    Ok(Json(json!({ "results": results })))
}

fn result(Outcome { answer, changed, warnings }: &Outcome, source: &str) -> Value {
    let mut result = json!({ "rows": [] });
    if let Some(answer) = answer {
        let rows = answer.rows.iter().map(|row| json!(RowObject(&answer.columns, row)));
        result = json!({ "columns": answer.columns, "rows": rows.collect::<Value>() });
    }
    if let Some(count) = changed {
        result["changed"] = json!(count);
    }
    if !warnings.is_empty() {
        result["warnings"] = warnings.iter().map(|warning| described(warning, source)).collect();
    }
    result
}

fn described(diagnostic: &Diagnostic, source: &str) -> Value {
    let (line, column) = diagnostic.line_column(source);
    let excerpt = diagnostic.render("statement", source, false);
    json!({ "detail": diagnostic.to_string(), "line": line, "column": column, "excerpt": excerpt })
}

fn problem(error: &Diagnostic, source: &str) -> Problem {
    let mut described = described(error, source);
    ["line", "column", "excerpt"]
        .into_iter()
        .fold(Problem::bad_request(error), |problem, member| {
            problem.with(member, described[member].take())
        })
}
