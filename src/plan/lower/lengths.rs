//! The lengths of `HELD FOR` and `THROTTLE`, and how one that a row gives reaches its throttle.

use transom_sdk::{Type, Value};

use super::Builder;
use crate::expr::ColumnId;
use crate::expr::aggregate::Aggregate;
use crate::plan::draft::Bound;
use crate::plan::predicate::{copies, pairwise_same};
use crate::plan::{Expr, JoinKind, Length, Node, Op, RelationKind, StreamKind};
use crate::sql::{Diagnostic, Span};

/// How long `HELD FOR` or `THROTTLE` says, and where.
pub struct Period {
    /// An INTERVAL, which is positive if it is a literal.
    pub length: Expr,
    pub span: Span,
}

/// A `THROTTLE` that is yet to be added to the plan.
pub struct Throttling {
    pub length: Length<ColumnId>,
    pub key: Vec<ColumnId>,
    /// The columns that the rows must keep until they get there.
    pub carried: Vec<ColumnId>,
    /// A table of each key's length, and the conditions by which a row finds its own.
    lengths: Option<(Node, Vec<Expr>)>,
    pub span: Span,
}

impl Builder<'_> {
    pub(super) fn length(&mut self, period: &Period) -> Length<ColumnId> {
        match &period.length {
            Expr::Literal(Value::Interval(length)) => Length::Fixed(*length),
            length => Length::Column(self.providers.computed(self.draft, length.clone())),
        }
    }

    /// Prepares to throttle what will become of the rows of `node`, which show as `outputs`.
    ///
    /// A length that is not selected must stay out of a table's rows, or else a change to it would
    /// be a new row for `HELD FOR` and `ISTREAM`. So it is looked up afterwards, by the key.
    pub(super) fn throttling(
        &mut self,
        node: &mut Node,
        (period, key): (Period, Vec<ColumnId>),
        outputs: &[ColumnId],
        stream: Option<(StreamKind, Span)>,
    ) -> Bound<Throttling> {
        let (length, carried, span) = (self.length(&period), key.clone(), period.span);
        let mut throttling = Throttling { length, key, carried, lengths: None, span };
        let kept = outputs.iter().chain(&throttling.key).copied().collect();
        let is_lost = |it: &ColumnId| !self.providers.needs([*it], &kept).missing.is_empty();
        let Some(length) = length.column().filter(is_lost) else { return Ok(throttling) };
        if node.relation_kind() != RelationKind::Table {
            throttling.carried.push(length);
            return Ok(throttling);
        }
        if matches!(stream, Some((StreamKind::Dstream, _))) {
            let message = "a row that has left has only its selected columns to give this length";
            return Err(Diagnostic::error(span, message).with_help(
                "put the DSTREAM in a subquery, and join that with the table that has the length",
            ));
        }
        self.provide(node, &[&throttling.key[..], &[length]].concat())?;
        self.draft.share(node);
        let (key, longest) =
            (self.draft.columns_like(&throttling.key), self.draft.column_like(length));
        let conditions = pairwise_same(&throttling.key, &key);
        let rows = node.clone().extend(copies(&key, &throttling.key));
        let aggregates =
            vec![(longest, Aggregate::extreme(Expr::Column(length), Type::Interval, true))];
        let lengths = Op::Aggregate { key, aggregates, is_total: false }.over(rows);
        (throttling.length, throttling.lengths) =
            (Length::Column(longest), Some((lengths, conditions)));
        Ok(throttling)
    }

    /// Gives the rows of the stream `node` their throttle's length.
    pub(super) fn provide_length(&mut self, node: &mut Node, of: &mut Throttling) -> Bound<()> {
        if let Some((lengths, conditions)) = of.lengths.take() {
            *node = node.take().join(JoinKind::Left, lengths, conditions);
        }
        self.provide(node, of.length.column().as_slice())
    }
}
