//! What a statement gave, as the API shows it.

use serde::{Serialize, Serializer};
use transom_sdk::Type;
use utoipa::ToSchema;

use crate::engine::Answer;
use crate::format::json::RowObject;
use crate::gateway::Outcome;
use crate::sql::Diagnostic;

#[derive(Serialize, ToSchema)]
pub struct StatementResult {
    /// In order, if the statement is one that answers with rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    columns: Option<Vec<String>>,
    /// The places, from 0, of the columns that have `JSON` values. A string there is not `TEXT`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    json_columns: Vec<usize>,
    #[schema(value_type = Vec<Object>)]
    #[serde(serialize_with = "objects")]
    rows: Option<Answer>,
    /// True if the rows are the lines of an `EXPLAIN`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_plan: bool,
    /// How many rows an `INSERT`, `UPDATE` or `DELETE` touched.
    #[serde(skip_serializing_if = "Option::is_none")]
    changed: Option<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<Remark>,
}

/// Something about a place in the statements.
#[derive(Serialize, ToSchema)]
pub struct Remark {
    pub detail: String,
    pub line: u64,
    pub column: u64,
    /// The statement with the place marked, for a terminal.
    pub excerpt: String,
}

fn objects<S: Serializer>(answer: &Option<Answer>, to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(
        answer.iter().flat_map(|it| it.rows.iter().map(|row| RowObject(&it.columns, row))),
    )
}

fn json_columns(answer: &Answer) -> Vec<usize> {
    let type_at = |place: usize| answer.rows.iter().find_map(|row| row.get(place)?.type_of());
    (0..answer.columns.len()).filter(|place| type_at(*place) == Some(Type::Json)).collect()
}

impl StatementResult {
    pub fn of(Outcome { answer, changed, warnings }: Outcome, source: &str) -> Self {
        Self {
            is_plan: answer.as_ref().is_some_and(|answer| answer.is_plan),
            columns: answer.as_ref().map(|it| it.columns.iter().map(ToString::to_string).collect()),
            json_columns: answer.as_ref().map(json_columns).unwrap_or_default(),
            rows: answer,
            changed,
            warnings: warnings.iter().map(|warning| Remark::of(warning, source)).collect(),
        }
    }
}

impl Remark {
    pub fn of(diagnostic: &Diagnostic, source: &str) -> Self {
        let (line, column) = diagnostic.line_column(source);
        let excerpt = diagnostic.render("statement", source, false);
        Self { detail: diagnostic.to_string(), line: line as u64, column: column as u64, excerpt }
    }
}
