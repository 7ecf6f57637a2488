//! Cuts a query into a tree of steps, each of which could run apart from its reader.

use std::sync::Arc;

use transom_sdk::{Schema, Text, Zone};

use super::write::{name, select_all};
use super::{Global, functions};
use crate::catalog::{Catalog, Relation};
use crate::plan::{Mode, Op, Plan, Planner, RelationKind};
use crate::sql::Diagnostic;
use crate::sql::ast::{Expr, Name, NamedQuery, Piece, Query, StreamKind, TableFactor, TableSource};

/// An entry of `WITH` is copied for each reader, and entries that read each other multiply.
const MAX_COPIES: usize = 500;

pub const ALL_DAY: Mode = Mode::Continuous { schedule: None, is_kept: false };

pub struct Step {
    /// What the user calls the step.
    pub label: Option<Name>,
    /// The step's rows, under the name by which its reader reads them.
    pub schema: Arc<Schema>,
    pub work: Work,
}

pub enum Work {
    /// The step is a relation of the catalog.
    Read(Box<Relation>),
    Compute(Box<Computation>),
}

pub struct Computation {
    pub query: Query,
    pub plan: Plan,
    /// The steps that this one reads, each once.
    pub inputs: Vec<usize>,
    pub mode: Mode,
}

pub struct Steps<'a> {
    /// Each after its inputs. The last is the outermost `SELECT`.
    pub all: Vec<Step>,
    /// Has a relation for each step.
    catalog: Catalog,
    zone: &'a Zone,
}

impl Step {
    pub fn computation(&self) -> Option<&Computation> {
        if let Work::Compute(computation) = &self.work { Some(computation) } else { None }
    }

    pub fn inputs(&self) -> &[usize] {
        self.computation().map_or(&[], |computation| &computation.inputs)
    }
}

impl<'a> Steps<'a> {
    pub fn of(global: &Global<'a>) -> Result<Self, Diagnostic> {
        // A bridge carries each row's time, and not which other columns have it too.
        if let Some(span) = global.plan.copied_time {
            let message = "a query that spans nodes must go by the hidden column `at` here";
            return Err(Diagnostic::error(span, message)
                .with_help("write `at`, and leave it out of the select lists that this reads"));
        }
        let mut query = global.written.query.clone();
        functions::inline(&mut query, global.catalog);
        // Hours and `KEEP` bear on every operator, so they leave the query in one piece.
        let may_cut = global.written.schedule.is_none() && global.written.keep.is_none();
        let cut = may_cut.then(|| Self::cut(global, query.clone(), true).ok()).flatten();
        let calls = |steps: &Self| {
            let computations = steps.all.iter().filter_map(Step::computation);
            computations.map(|it| it.plan.calls().count()).sum::<usize>()
        };
        // A copy of an entry of `WITH` would make its calls again.
        let cut = cut.filter(|steps| calls(steps) == global.plan.calls().count());
        cut.map_or_else(|| Self::cut(global, query, false), Ok)
    }

    fn cut(global: &Global<'a>, mut query: Query, may_cut: bool) -> Result<Self, Diagnostic> {
        let steps = Self { all: Vec::new(), catalog: global.catalog.clone(), zone: global.zone };
        let mut splitter = Splitter {
            whole: global.plan,
            steps,
            scope: Vec::new(),
            inputs: Vec::new(),
            copies: 0,
            kept: 0,
        };
        splitter.query(&mut query, Context { may_cut, is_in_rstream: false });
        let Splitter { mut steps, inputs, copies, .. } = splitter;
        if copies > MAX_COPIES {
            return Err(Diagnostic::error(query.span, "the query is too large to cut"));
        }
        let plan = steps.plan(&query, &global.mode)?;
        let outermost = Computation { query, plan, inputs, mode: global.mode.clone() };
        steps.add_computation(Some(global.name.clone()), outermost);
        Ok(steps)
    }

    /// Plans a query that reads steps.
    pub fn plan(&self, query: &Query, mode: &Mode) -> Result<Plan, Diagnostic> {
        let mut plan = Planner::new(&self.catalog, self.zone, mode.clone()).plan(query)?;
        plan.optimise(self.zone);
        Ok(plan)
    }

    /// Whether `reader` would have the same columns and calls if an input had the shape of `input`.
    pub fn could_read(&mut self, reader: usize, input: &Schema) -> bool {
        let Some(usual) = self.catalog.relation(&input.name).cloned() else { return false };
        self.add_placeholder(input);
        let gist = |plan: &Plan| (plan.schema(Text::default()), plan.calls().count());
        let could = self.all[reader].computation().is_some_and(
            |Computation { query, plan, mode, .. }| {
                self.plan(query, mode).is_ok_and(|other| gist(&other) == gist(plan))
            },
        );
        self.catalog.add_placeholder(usual);
        could
    }

    /// Lets later plans read rows of this shape.
    pub fn add_placeholder(&mut self, schema: &Schema) {
        self.catalog.add_placeholder(Relation::placeholder(schema.clone()));
    }

    pub fn next_name(&self) -> Text {
        format!("sys.step{}", self.all.len()).into()
    }

    pub fn add_computation(&mut self, label: Option<Name>, computation: Computation) -> usize {
        let schema = computation.plan.schema(self.next_name());
        self.add_placeholder(&schema);
        self.all.push(Step {
            label,
            schema: schema.into(),
            work: Work::Compute(computation.into()),
        });
        self.all.len() - 1
    }

    fn add_relation(&mut self, relation: Relation) -> usize {
        let mut renamed = relation.clone();
        Arc::make_mut(&mut renamed.schema).name = self.next_name();
        let (label, schema) = (Some(name(relation.schema.name.clone())), renamed.schema.clone());
        self.catalog.add_placeholder(renamed);
        self.all.push(Step { label, schema, work: Work::Read(relation.into()) });
        self.all.len() - 1
    }
}

#[derive(Clone, Copy)]
struct Context {
    may_cut: bool,
    /// Whether the windows here set off an `RSTREAM` further out.
    is_in_rstream: bool,
}

/// An entry of `WITH`.
enum Meaning {
    /// The entry is copied to each of its readers.
    Copied(Box<NamedQuery>),
    /// The entry stays, under a name that nothing else has.
    Kept(Text),
}

struct Splitter<'a> {
    /// The plan of the query in one piece.
    whole: &'a Plan,
    steps: Steps<'a>,
    /// The entries in sight, innermost last.
    scope: Vec<(Name, Meaning)>,
    /// The steps that have no reader yet.
    inputs: Vec<usize>,
    copies: usize,
    kept: usize,
}

impl Splitter<'_> {
    /// Has `query` read steps in the place of relations, and of those subqueries that can be cut.
    fn query(&mut self, query: &mut Query, mut context: Context) {
        if let Some((kind, _)) = query.stream {
            context.is_in_rstream = kind == StreamKind::Rstream;
        }
        let outer_scope = self.scope.len();
        for mut entry in std::mem::take(&mut query.with) {
            let written = entry.name.clone();
            if context.may_cut {
                self.scope.push((written, Meaning::Copied(entry.into())));
                continue;
            }
            self.query(&mut entry.query, context);
            self.kept += 1;
            entry.name.text = format!("sys.with{}", self.kept).into();
            self.scope.push((written, Meaning::Kept(entry.name.text.clone())));
            query.with.push(entry);
        }
        for piece in query.pieces() {
            match piece {
                Piece::Factor(factor) => self.factor(factor, context),
                Piece::Operand(operand) => {
                    if let Some(step) = self.subquery(operand, None, context) {
                        *operand = select_all(&step);
                    }
                }
                Piece::Nested(inner) => self.query(inner, context),
                Piece::Expr(expr) => self.expr(expr, context),
            }
        }
        self.scope.truncate(outer_scope);
    }

    fn expr(&mut self, expr: &mut Expr, context: Context) {
        expr.children_mut().into_iter().for_each(|child| self.expr(child, context));
        if let Some(query) = expr.subquery_mut() {
            self.query(query, Context { may_cut: false, ..context });
        }
    }

    fn factor(&mut self, factor: &mut TableFactor, context: Context) {
        factor.exprs_mut().into_iter().for_each(|expr| self.expr(expr, context));
        match &mut factor.source {
            TableSource::Subquery(query) => {
                if let Some(step) = self.subquery(query, factor.alias.clone(), context) {
                    factor.source = TableSource::Named(name(step));
                }
            }
            TableSource::Named(read) => {
                let read = read.clone();
                factor
                    .alias
                    .get_or_insert_with(|| name(read.text.rsplit('.').next().unwrap_or_default()));
                self.named(factor, &read, context);
            }
            TableSource::Match(recognize) => self.factor(&mut recognize.input, context),
            TableSource::Every(..) | TableSource::Unnest { .. } => {}
        }
    }

    fn named(&mut self, factor: &mut TableFactor, read: &Name, context: Context) {
        let place = self.scope.iter().rposition(|(entry, _)| entry == read);
        match place.map(|place| (place, &self.scope[place].1)) {
            Some((_, Meaning::Kept(unique))) => {
                factor.source = TableSource::Named(name(unique.clone()))
            }
            Some(_) if self.copies > MAX_COPIES => {}
            Some((place, Meaning::Copied(entry))) => {
                let NamedQuery { name: label, columns, mut query } = (**entry).clone();
                self.copies += 1;
                factor.columns.extend(columns.into_iter().skip(factor.columns.len()));
                let out_of_sight = self.scope.split_off(place);
                let step =
                    self.subquery(&mut query, Some(label), Context { may_cut: true, ..context });
                self.scope.extend(out_of_sight);
                factor.source = match step {
                    Some(step) => TableSource::Named(name(step)),
                    None => TableSource::Subquery(query.into()),
                };
            }
            None => {
                let Some(relation) = self.steps.catalog.relation(&read.text).cloned() else {
                    return;
                };
                factor.source = TableSource::Named(name(self.steps.next_name()));
                self.inputs.push(self.steps.add_relation(relation));
            }
        }
    }

    /// Makes a step of `query` if that leaves its meaning whole, and gives the step's name.
    fn subquery(
        &mut self,
        query: &mut Query,
        label: Option<Name>,
        context: Context,
    ) -> Option<Text> {
        let first_input = self.inputs.len();
        self.query(query, context);
        let plan = context.may_cut.then(|| self.steps.plan(query, &ALL_DAY).ok()).flatten()?;
        let has_window = || plan.nodes().iter().any(|node| matches!(node.op, Op::Window(_)));
        let is_told_by_its_changes = match plan.root.relation_kind() {
            RelationKind::Stream => true,
            RelationKind::Table => !(context.is_in_rstream && has_window()),
            RelationKind::Instant => false,
        };
        // A bridge carries neither a call that waits for its reader, nor that a NULL was a fault.
        let bears_on_calls = self.whole.has_deferred_calls && plan.calls().next().is_some()
            || self.whole.calls().any(|call| call.faulted_input.is_some()) && plan.can_fault();
        if !is_told_by_its_changes
            || bears_on_calls
            || plan.outputs.iter().any(|output| output.ty.is_none())
        {
            return None;
        }
        let (step, inputs) = (self.steps.next_name(), self.inputs.split_off(first_input));
        let computation = Computation { query: query.clone(), plan, inputs, mode: ALL_DAY };
        self.inputs.push(self.steps.add_computation(label, computation));
        Some(step)
    }
}
