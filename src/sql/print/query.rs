use std::fmt::{self, Display, Formatter, from_fn};

use super::{clause, commas, duration, list_clause, literal, table, tuple, when};
use crate::sql::ast::*;

impl Display for Query {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.stream {
            Some((kind, _)) if !matches!(self.body, QueryBody::Select(_)) => {
                write!(f, "{}({})", kind.keyword(), from_fn(|f| write_up_to_limit(f, self)))
            }
            _ => write_up_to_limit(f, self),
        }?;
        clause(f, "THROTTLE", self.throttle.as_ref())
    }
}

fn write_up_to_limit(f: &mut Formatter<'_>, query: &Query) -> fmt::Result {
    if !query.with.is_empty() {
        write!(f, "WITH {} ", commas(&query.with))?;
    }
    match &query.body {
        QueryBody::Select(select) => write_select(f, select, query.stream.map(|(kind, _)| kind)),
        QueryBody::Values(rows) => {
            let rows = rows.iter().map(|row| from_fn(|f| tuple(f, "", row)));
            write!(f, "VALUES {}", commas(rows))
        }
        QueryBody::SetOperation { op, all, left, right, .. } => {
            if left.is_chain_of(*op) { left.fmt(f) } else { operand(left).fmt(f) }?;
            write!(f, " {}{} {}", op.keyword(), when(*all, " ALL"), operand(right))
        }
        QueryBody::Nested(inner) => write!(f, "({inner})"),
    }?;
    list_clause(f, "ORDER BY", &query.order_by)?;
    clause(f, "LIMIT", query.limit)?;
    clause(f, "OFFSET", query.offset)
}

fn operand(query: &Query) -> impl Display {
    let is_simple = query.is_plain() && !matches!(query.body, QueryBody::SetOperation { .. });
    from_fn(move |f| if is_simple { query.fmt(f) } else { write!(f, "({query})") })
}

fn write_select(f: &mut Formatter<'_>, select: &Select, stream: Option<StreamKind>) -> fmt::Result {
    f.write_str("SELECT ")?;
    stream.iter().try_for_each(|kind| write!(f, "{} ", kind.keyword()))?;
    if !select.distinct_on.is_empty() {
        write!(f, "DISTINCT ON ({}) ", commas(&select.distinct_on))?;
    }
    write!(f, "{}{}", when(select.distinct, "DISTINCT "), commas(&select.items))?;
    list_clause(f, "FROM", &select.from)?;
    clause(f, "WHERE", select.filter.as_ref())?;
    list_clause(f, "GROUP BY", &select.group_by)?;
    clause(f, "COLLAPSE", select.collapse.as_ref())?;
    clause(f, "HAVING", select.having.as_ref())?;
    clause(f, "HELD FOR", select.held_for.as_ref())
}

fn aliased(expr: &Expr, alias: Option<&Name>) -> impl Display {
    from_fn(move |f| expr.fmt(f).and_then(|()| clause(f, "AS", alias)))
}

impl Display for NamedQuery {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)?;
        tuple(f, " ", &self.columns)?;
        write!(f, " AS ({})", self.query)
    }
}

impl Display for SelectItem {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Wildcard { table: None, .. } => f.write_str("*"),
            Self::Wildcard { table: Some(owner), .. } => write!(f, "{}.*", table(owner)),
            Self::Expr { expr, alias } => aliased(expr, alias.as_ref()).fmt(f),
        }
    }
}

impl Display for OrderKey {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.expr, when(self.descending, " DESC"))?;
        clause(f, "NULLS", self.nulls_first.map(|first| if first { "FIRST" } else { "LAST" }))
    }
}

impl Display for Period {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.length.fmt(f)?;
        list_clause(f, "BY", &self.by)
    }
}

impl Display for Collapse {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.top != 1 {
            write!(f, "TOP {} ", self.top)?;
        }
        let columns = self.columns.iter().map(|(expr, alias)| aliased(expr, alias.as_ref()));
        write!(f, "({}) INTO {} USING {}", commas(columns), self.into, commas(&self.using))?;
        f.write_str(when(self.balanced, " BALANCED"))?;
        clause(f, "WITHIN", self.within.map(duration))
    }
}

impl Display for TableRef {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Factor(factor) => factor.fmt(f),
            Self::Join(join) => join.fmt(f),
        }
    }
}

impl Display for TableFactor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.source {
            TableSource::Named(name) => table(name).fmt(f),
            TableSource::Subquery(query) => write!(f, "({query})"),
            TableSource::Match(recognize) => recognize.fmt(f),
            TableSource::Every(step, None) => write!(f, "every({})", duration(*step)),
            TableSource::Every(step, Some(at)) => write!(f, "every({} AT '{at}')", duration(*step)),
            TableSource::Unnest { array, ordinality } => {
                write!(f, "UNNEST({array}){}", when(*ordinality, " WITH ORDINALITY"))
            }
        }?;
        self.window.iter().try_for_each(|window| write!(f, " {window}"))?;
        clause(f, "AS", self.alias.as_ref())?;
        tuple(f, " ", &self.columns)
    }
}

impl Display for Join {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            JoinKind::Inner => when(self.constraint == JoinConstraint::Cross, "CROSS "),
            JoinKind::Left => "LEFT ",
            JoinKind::Right => "RIGHT ",
            JoinKind::Full => "FULL ",
            JoinKind::Semi => "SEMI ",
            JoinKind::Anti => "ANTI ",
            JoinKind::Asof => "ASOF ",
            JoinKind::AsofLeft => "ASOF LEFT ",
        };
        let natural = when(self.constraint == JoinConstraint::Natural, "NATURAL ");
        write!(f, "{} {natural}{kind}JOIN ", self.left)?;
        match &self.right {
            TableRef::Factor(factor) => factor.fmt(f),
            TableRef::Join(join) => write!(f, "({join})"),
        }?;
        match &self.constraint {
            JoinConstraint::On(condition) => write!(f, " ON {condition}"),
            JoinConstraint::Using(columns) => tuple(f, " USING ", columns),
            JoinConstraint::Natural | JoinConstraint::Cross => Ok(()),
        }
    }
}

impl Display for Window {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("[")?;
        match &self.kind {
            WindowKind::Now => f.write_str("NOW"),
            WindowKind::Unbounded => f.write_str("UNBOUNDED"),
            WindowKind::Range { partition_by, range, slide } => {
                if !partition_by.is_empty() {
                    write!(f, "PARTITION BY {} ", commas(partition_by))?;
                }
                write!(f, "RANGE {}", duration(*range))?;
                clause(f, "SLIDE", slide.map(duration))
            }
            WindowKind::Rows { partition_by, rows, slide, range } => {
                if !partition_by.is_empty() {
                    write!(f, "PARTITION BY {} ", commas(partition_by))?;
                }
                write!(f, "ROWS {rows}")?;
                clause(f, "SLIDE", *slide)?;
                clause(f, "RANGE", range.map(duration))
            }
            WindowKind::RangeOn { width, column, by } => {
                write!(f, "RANGE {width} ON {column}")?;
                list_clause(f, "BY", by)
            }
            WindowKind::Batch { size, on, slide, by } => {
                write!(f, "BATCH {}{}", literal(size), when(on.is_none(), " ROWS"))?;
                clause(f, "ON", on.as_ref())?;
                clause(f, "SLIDE", slide.as_ref().map(literal))?;
                list_clause(f, "BY", by)
            }
            WindowKind::Session { gap, by } => {
                write!(f, "SESSION {}", duration(*gap))?;
                list_clause(f, "BY", by)
            }
        }?;
        f.write_str("]")
    }
}
