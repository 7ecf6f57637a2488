//! AQL, the graph language of the DSAM project, compiled to a SQL query for each sink.

mod lexer;
mod lints;
mod lower;
mod parser;
mod pins;
mod syntax;

use crate::catalog::Catalog;
use crate::sql::Diagnostic;
use crate::sql::ast::{
    Aql, Create, Definition, IfExists, Name, QueryDef, Statement, StatementKind,
};

type Checked<T> = Result<T, Diagnostic>;

/// What a query in AQL comes to. All its spans are in the user's text.
pub struct Compiled {
    /// Each comes after any that it reads.
    pub sinks: Vec<Sink>,
    pub warnings: Vec<Diagnostic>,
}

/// A stream that the query makes. Each operator that leads to it is an entry of its `WITH`.
pub struct Sink {
    pub name: Name,
    pub query: QueryDef,
}

impl Sink {
    /// The `CREATE QUERY` that makes it.
    pub fn create(&self) -> Create {
        let (name, definition) = (self.name.clone(), Definition::Query(self.query.clone()));
        Create { if_exists: IfExists::Fail, name, renamed_from: None, definition }
    }
}

/// Compiles the query `name`. Only names are resolved here: the planner checks the types.
pub fn compile(name: &Name, written: &QueryDef<Aql>, catalog: &Catalog) -> Checked<Compiled> {
    if !cfg!(feature = "aql") {
        return Err(Diagnostic::error(name.span, "this build lacks the feature `aql`"));
    }
    let script = parser::parse(&written.query)?;
    let (queries, warnings) = lower::lower(name, &script, catalog)?;
    let sink = |(name, query)| {
        let sink = Sink { name, query: written.with_query(query) };
        let kind = StatementKind::Create(sink.create().into());
        crate::sql::check_depth(&Statement { kind, span: sink.name.span }).map(|()| sink)
    };
    let mut sinks = queries.into_iter().map(sink).collect::<Checked<Vec<_>>>()?;
    pins::share_out(&written.options, &mut sinks)?;
    Ok(Compiled { sinks, warnings })
}

/// The streams that the text would make, if it can be read.
pub fn sink_names(written: &Aql) -> Vec<Name> {
    if !cfg!(feature = "aql") {
        return Vec::new();
    }
    let queries = parser::parse(written).map(|script| script.queries).unwrap_or_default();
    queries.iter().flat_map(syntax::Query::all_sinks).cloned().collect()
}
