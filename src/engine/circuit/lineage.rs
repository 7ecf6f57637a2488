//! What each operator of a program and each of its columns mean, so that two plans can be compared
//! whatever their text, their aliases and the order of their columns.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash};
use std::mem::discriminant;

use foldhash::fast::FixedState;
use transom_sdk::{Text, Type};

use crate::catalog::fold_case;
use crate::engine::saved::{Choice, Matcher, Op, Program, Window};
use crate::expr::Expr;
use crate::expr::aggregate::Aggregate;

/// Equal ids stand for equal meanings. They are never stored.
pub fn id(meaning: impl Hash) -> u64 {
    FixedState::default().hash_one(meaning)
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Column {
    /// How it is worked out from the columns of tables and streams.
    pub id: u64,
    /// Its type, if it is such a column itself. An edit may change that and not its meaning.
    pub ty: Option<Type>,
    pub is_constant: bool,
}

/// What is known of one node's output.
#[derive(Debug, Clone, Default)]
pub struct Lineage {
    pub columns: Vec<Column>,
    /// What the operator itself does.
    pub own: u64,
    /// Which rows it gives, whatever their columns.
    pub rows: u64,
    /// The relations beneath it.
    pub origin: BTreeSet<Text>,
    /// Whether rows only pass through it, so that they cannot be had again.
    pub is_transient: bool,
}

pub fn computed(meaning: impl Hash) -> Column {
    Column { id: id(meaning), ty: None, is_constant: false }
}

impl Lineage {
    /// Format 1 did not store the width of `VALUES`, so a column may be unknown.
    pub fn column(&self, position: usize) -> Column {
        self.columns.get(position).copied().unwrap_or(computed(position))
    }

    pub fn pick(&self, positions: &[usize]) -> Vec<Column> {
        positions.iter().map(|position| self.column(*position)).collect()
    }

    pub fn ids(&self, positions: &[usize]) -> Vec<u64> {
        positions.iter().map(|position| self.column(*position).id).collect()
    }

    pub fn of_expr(&self, expr: &Expr<usize>) -> Column {
        if let Expr::Column(position) = expr {
            return self.column(*position);
        }
        let text = expr.map_columns(&mut |position| self.column(*position).id).to_string();
        let is_constant = expr.as_literal().is_some();
        Column { is_constant, ..computed((text, reads_clock(expr).then_some(&self.origin))) }
    }

    pub fn of_aggregate(&self, aggregate: &Aggregate<usize>) -> u64 {
        let named = aggregate.map_columns(&mut |position| self.column(*position).id);
        // What was gathered of one type of number is converted to the other.
        let ty = aggregate.argument().1;
        id((named.to_string(), if ty == Type::Integer { Type::Float } else { ty }))
    }

    fn of_window(&self, window: &Window) -> u64 {
        match window {
            Window::Rows { key, rows, slide, idle } => id((self.ids(key), rows, slide, idle)),
            Window::ByValue { key, column, range } => {
                id((self.ids(key), self.column(*column).id, range))
            }
            Window::Session { key, gap } => id((self.ids(key), gap)),
            Window::Batches { key, on, size, slide } => {
                id((self.ids(key), self.ids(on.as_slice()), size, slide))
            }
            Window::Range(_) | Window::Sliding { .. } | Window::UntilStop => {
                id(format!("{window:?}"))
            }
        }
    }
}

/// Whether its value depends on when it is evaluated.
pub fn reads_clock(expr: &Expr<usize>) -> bool {
    expr.nodes().any(|node| matches!(node, Expr::Now | Expr::Arrival))
}

/// For each of the `wanted` columns, where it is among the `held`. Equal ones pair off in order.
pub fn positions(wanted: &[Column], held: &[Column]) -> Vec<Option<usize>> {
    let position = |(place, column): (usize, &Column)| {
        let earlier = wanted[..place].iter().filter(|other| other.id == column.id).count();
        let equal = held.iter().enumerate().filter(|(_, other)| other.id == column.id);
        equal.take(earlier + 1).last().map(|(position, _)| position)
    };
    wanted.iter().enumerate().map(position).collect()
}

/// By node. `is_resent` says whether other nodes send the rows of their tables again.
pub fn lineage(program: &Program, is_resent: bool) -> Vec<Lineage> {
    marked_lineage(program, is_resent, &BTreeSet::new())
}

/// The same, with other ids for the `marked` columns of nodes, and so for all that depends on them.
pub fn marked_lineage(
    program: &Program,
    is_resent: bool,
    marked: &BTreeSet<(usize, usize)>,
) -> Vec<Lineage> {
    let (mut all, nothing) = (Vec::<Lineage>::new(), Lineage::default());
    for (index, node) in program.nodes.iter().enumerate() {
        let inputs = || node.inputs.iter().map(|input| &all[*input]);
        let (input, right) = (inputs().next().unwrap_or(&nothing), inputs().nth(1));
        let mut origin: BTreeSet<_> = inputs().flat_map(|it| it.origin.iter().cloned()).collect();
        let mut columns = input.columns.clone();
        let own = match (&node.op, right) {
            (Op::Scan(scan), _) => {
                let relation = fold_case(&scan.schema.name);
                columns.extend(scan.schema.columns.iter().map(|column| Column {
                    ty: Some(column.ty),
                    ..computed((&relation, fold_case(&column.name)))
                }));
                columns.extend((0..scan.hidden).map(|place| computed((&relation, place))));
                origin.insert(relation.clone());
                id(relation)
            }
            (Op::Values { width, rows }, _) => {
                columns.extend((0..*width).map(|place| computed(("values", place))));
                id(rows)
            }
            (Op::Clock(function), _) => {
                columns.push(computed(format!("{function:?}")));
                columns[0].id
            }
            (Op::Ticks(grid), _) => id(format!("{grid:?}")),
            (Op::Union, Some(right)) => {
                // A branch that is added changes no column's meaning, but other wording does.
                for (column, other) in columns.iter_mut().zip(&right.columns) {
                    if column.is_constant || other.is_constant {
                        *column = Column { is_constant: true, ..computed((column.id, other.id)) };
                    }
                    column.ty = column.ty.filter(|ty| other.ty == Some(*ty));
                }
                0
            }
            (Op::Filter(condition), _) => input.of_expr(condition).id,
            (Op::Project(exprs), _) => {
                columns = exprs.iter().map(|expr| input.of_expr(expr)).collect();
                0
            }
            (Op::Unnest { array, .. }, _) => {
                let array = input.of_expr(array).id;
                columns.extend(["element", "place"].map(|name| computed((array, name))));
                array
            }
            (Op::Window(window), _) => {
                let own = id((discriminant(window), input.of_window(window)));
                columns.extend(matches!(window, Window::Batches { .. }).then(|| computed(own)));
                own
            }
            (Op::Join { on, .. } | Op::Lookup { on, .. }, Some(right)) => {
                let own;
                (columns, own) = join(on, [input, right]);
                own
            }
            (Op::Aggregate { key, aggregates, .. }, _) => {
                columns = input.pick(key);
                columns.extend(
                    aggregates.iter().map(|it| computed((input.of_aggregate(it), input.rows))),
                );
                id(input.ids(key).into_iter().collect::<BTreeSet<_>>())
            }
            (Op::Over { function, arguments, key }, _) => {
                let arguments: Vec<_> = arguments.iter().map(|it| input.of_expr(it).id).collect();
                let output = computed((discriminant(function), arguments, input.ids(key)));
                columns.push(output);
                output.id
            }
            (op @ Op::Frame { frame, .. }, _) => {
                let output = computed((input.framed(op), frame.extent.to_string()));
                columns.push(output);
                output.id
            }
            (Op::Match { recognizer, key, columns: held }, _) => {
                let own;
                (columns, own) = input.of_match(recognizer, key, held);
                own
            }
            (Op::Invoke(call), _) => {
                let service = input.column(call.service).id;
                let own = id((&call.method.function.name, service, input.ids(&call.inputs)));
                columns.push(computed(own));
                own
            }
            (Op::Bind(_), _) => {
                let call = program.invocation(node.inputs[0]).into_iter();
                let outputs = call.flat_map(|call| &call.method.function.outputs);
                columns.pop();
                columns.extend(outputs.map(|output| computed((input.own, &output.name))));
                0
            }
            (Op::Pad { .. }, Some(served)) => {
                columns.clone_from(&served.columns);
                0
            }
            (Op::Top { key, choice: Choice::InOrder { offset, limit, .. }, .. }, _) => {
                id((input.ids(key), offset, limit))
            }
            (Op::Timed(condition), _) => {
                columns.push(input.of_expr(condition));
                input.of_expr(condition).id
            }
            (Op::Held { period, key }, _) => {
                let period = period.map_column(|it| input.column(it).id);
                id((period, key.as_ref().map(|key| input.ids(key))))
            }
            (Op::Throttle { period, key }, _) => {
                id((period.map_column(|it| input.column(it).id), input.ids(key)))
            }
            _ => 0,
        };
        for (_, place) in marked.range((index, 0)..(index, columns.len())) {
            columns[*place].id = id(columns[*place].id);
        }
        let rows = match node.op {
            Op::Project(_) => input.rows,
            _ => id((discriminant(&node.op), own, inputs().map(|it| it.rows).collect::<Vec<_>>())),
        };
        let is_transient = match &node.op {
            Op::Scan(scan) => scan.is_stream || (scan.is_remote && !is_resent),
            Op::Window(window) => matches!(window, Window::Session { .. } | Window::Batches { .. }),
            Op::Ticks(_) | Op::Insertions | Op::Deletions | Op::Snapshots => true,
            Op::Lookup { .. } | Op::Over { .. } | Op::Throttle { .. } => true,
            Op::Frame { .. } | Op::Match { .. } => true,
            Op::Union | Op::Filter(_) | Op::Project(_) | Op::Unnest { .. } => {
                inputs().any(|input| input.is_transient)
            }
            Op::Sort { .. } | Op::PresentFirst(_) | Op::Gate { .. } => input.is_transient,
            _ => node.is_per_instant,
        };
        all.push(Lineage { columns, own, rows, origin, is_transient });
    }
    all
}

impl Program {
    /// The relations whose rows it passes on one by one, in lower case. With each come the columns
    /// that stay as they are, and their names in the result.
    pub fn passed_on(&self) -> Vec<(Text, Vec<(Text, Text)>)> {
        if self.nodes.iter().any(|node| matches!(node.op, Op::Aggregate { .. } | Op::Window(_))) {
            return Vec::new();
        }
        let all = lineage(self, false);
        let scans = self.scans().filter(|(_, scan)| scan.is_stream == self.is_stream);
        let passed = scans.map(|(node, scan)| {
            let places = positions(&all[node].columns, &all[all.len() - 1].columns);
            let names = scan.schema.columns.iter().zip(places).filter_map(|(column, place)| {
                Some((fold_case(&column.name), fold_case(self.columns.get(place?)?)))
            });
            (fold_case(&scan.schema.name), names.collect())
        });
        passed.collect()
    }
}

/// The columns of a join, and what it compares.
fn join(on: &Matcher, sides: [&Lineage; 2]) -> (Vec<Column>, u64) {
    let columns = [0, 1].map(|side| (0..on.widths[side]).map(move |it| sides[side].column(it)));
    let joined = Lineage { columns: columns.into_iter().flatten().collect(), ..Lineage::default() };
    let keys = on.keys.iter().flat_map(|key| [0, 1].map(|it| sides[it].of_expr(&key.sides[it])));
    let conditions = keys.chain(on.residual.iter().map(|residual| joined.of_expr(residual)));
    let own = id(conditions.map(|condition| condition.id).collect::<BTreeSet<_>>());
    (joined.columns, own)
}
