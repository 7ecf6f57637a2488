//! Leaves behind the rows and columns that a step's reader would only drop.

use std::sync::Arc;

use transom_sdk::Schema;

use super::estimate::selectivity;
use super::steps::{ALL_DAY, Steps, Work};
use super::write::{column, expr, item, name, select};
use crate::catalog::Kind;
use crate::expr::{ColumnId, Expr};
use crate::plan::predicate::conjuncts;
use crate::plan::{Columns, Node, Op, Plan};
use crate::sql::{self, ast};

/// Each condition is planned by itself, to be sure of its text.
const MAX_CONDITIONS: usize = 32;

/// What crosses a bridge in the place of a step's rows.
pub struct Pushdown {
    /// A query that reads the step.
    pub query: ast::Query,
    pub schema: Arc<Schema>,
    /// The share of the rows that go.
    pub selectivity: f64,
}

/// What `reader` needs of `input`. There is nothing if it needs the services themselves.
pub fn pushdown(
    steps: &mut Steps,
    input: usize,
    reader: usize,
    is_sorted: bool,
) -> Option<Pushdown> {
    let whole = steps.all[input].schema.clone();
    let computation = steps.all[reader].computation()?;
    let read = read_columns(&computation.plan, &whole);
    let mut narrow = Schema::clone(&whole);
    narrow.columns = whole
        .columns
        .iter()
        .zip(read)
        .filter(|(it, is_read)| it.is_key || *is_read)
        .map(|(it, _)| it.clone())
        .collect();
    if narrow.columns.is_empty() {
        narrow.columns.extend(whole.columns.first().cloned());
    }
    let may_narrow = !is_sorted && !renames(computation.query.clone(), &whole);

    let conditions = conditions(&computation.plan, &whole).into_iter().take(MAX_CONDITIONS);
    let (written, conditions): (Vec<_>, Vec<_>) =
        conditions.filter_map(|it| Some((as_sql(steps, &it, &whole)?, it))).unzip();
    let is_virtual =
        matches!(&steps.all[input].work, Work::Read(it) if matches!(it.kind, Kind::Virtual(_)));
    let schema = match may_narrow && steps.could_read(reader, &narrow) {
        true => narrow.into(),
        false if is_virtual => return None,
        false => whole,
    };
    let items = schema.columns.iter().map(|it| item(column(it.name.clone()), None)).collect();
    let filter = match written.len() {
        0 | 1 => written.into_iter().next(),
        _ => Some(expr(ast::ExprKind::And(written))),
    };
    let selectivity =
        conditions.iter().map(|it| selectivity(&it.map_columns(&mut |_| ColumnId(0)))).product();
    Some(Pushdown { query: select(items, &schema.name, filter), schema, selectivity })
}

fn scan_of<'a>(node: &'a Node, input: &Schema) -> Option<&'a [ColumnId]> {
    match &node.op {
        Op::Scan { relation, columns, .. } if *relation == input.name => Some(columns),
        _ => None,
    }
}

/// Whether the plan reads each column of `input`.
fn read_columns(plan: &Plan, input: &Schema) -> Vec<bool> {
    let nodes = plan.nodes();
    let reads = |node: &&Node| match &node.op {
        Op::Shared { columns, .. } => columns.iter().map(|(_, there)| *there).collect(),
        op => op.reads(),
    };
    let read: Columns = nodes.iter().flat_map(reads).collect();
    let scans: Vec<_> = nodes.iter().filter_map(|node| scan_of(node, input)).collect();
    (0..input.columns.len())
        .map(|place| scans.iter().any(|scan| read.contains(&scan[place])))
        .collect()
}

/// What the plan asks of every row of `input` before anything else, over the places of its columns.
fn conditions(plan: &Plan, input: &Schema) -> Vec<Expr<usize>> {
    let nodes = plan.nodes();
    let is_read_once = nodes.iter().filter(|node| scan_of(node, input).is_some()).count() == 1;
    let filter = nodes.into_iter().filter(|_| is_read_once).find_map(|node| {
        let Op::Filter(condition) = &node.op else { return None };
        Some((condition, scan_of(&node.inputs[0], input)?))
    });
    let Some((condition, columns)) = filter else { return Vec::new() };
    let mut place =
        |column: &ColumnId| columns.iter().position(|it| it == column).unwrap_or_default();
    conjuncts(condition.clone()).iter().map(|it| it.map_columns(&mut place)).collect()
}

/// `condition` as SQL, if that reads back as the very same.
fn as_sql(steps: &Steps, condition: &Expr<usize>, input: &Schema) -> Option<ast::Expr> {
    let named = condition.map_columns(&mut |place| name(input.columns[*place].name.clone()));
    let text = format!("SELECT 1 FROM {} WHERE {named}", input.name);
    let ast::StatementKind::Select(query) = sql::parse(&text).ok()?.pop()?.kind else {
        return None;
    };
    let reads_back = conditions(&steps.plan(&query, &ALL_DAY).ok()?, input) == [condition.clone()];
    let ast::QueryBody::Select(select) = query.body else { return None };
    select.filter.filter(|_| reads_back)
}

/// Whether `query` names the columns of `input` by their places.
fn renames(mut query: ast::Query, input: &Schema) -> bool {
    struct Search<'a>(&'a Schema, bool);

    impl ast::Visitor for Search<'_> {
        fn factor(&mut self, factor: &mut ast::TableFactor) {
            let is_it =
                matches!(&factor.source, ast::TableSource::Named(it) if it.is(&self.0.name));
            self.1 |= is_it && !factor.columns.is_empty();
        }
    }
    let mut search = Search(input, false);
    query.walk(&mut search);
    search.1
}
