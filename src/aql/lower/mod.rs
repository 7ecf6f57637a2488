//! Follows the graph from its sources to its sinks, and makes a piece of SQL of each operator.

mod combine;
mod flow;
mod parts;
mod rowwise;
mod sql;
mod windowed;

use std::collections::{BTreeMap, BTreeSet};

use flow::Flow;
use parts::Parts;
use transom_sdk::Text;

use super::parser::BUILT_IN;
use super::syntax::{MAX_STREAMS, Operator, Port, Query, Script, Source, SourceKind, Step, Window};
use super::{Checked, lints};
use crate::catalog::{Catalog, refuse_repeats};
use crate::sql::ast::{self, Expr, Name};
use crate::sql::{Diagnostic, MAX_DEPTH, QUERY_DEPTH, Span, too_deep};

/// The most sources and operators, with those of an abstract operator counted at each use.
const MAX_STEPS: usize = 500;

/// The query of each sink, and the warnings.
type Lowered = (Vec<(Name, ast::Query)>, Vec<Diagnostic>);

pub fn lower(name: &Name, script: &Script, catalog: &Catalog) -> Checked<Lowered> {
    refuse_repeats("operator", script.operators.iter().map(|(name, _)| name))?;
    let mut graph = Graph {
        catalog,
        operators: &script.operators,
        parts: Parts::new(script.words.clone()),
        named: BTreeMap::new(),
        read: BTreeSet::new(),
        idle_windows: Vec::new(),
        warnings: Vec::new(),
        steps: 0,
        depth: 0,
    };
    for query in &script.queries {
        // So that editing one query of the text does not change the SQL of another.
        graph.parts.prefix = query.sinks.first().unwrap_or(name).text.clone();
        graph.query(query)?;
    }
    let idle = graph.idle_windows.iter().map(|span| {
        Diagnostic::warning(*span, "this window has no effect: no Aggregate or Join takes it")
            .with_help("an operator takes it with `propagated_window`, in place of one of its own")
    });
    graph.warnings.extend(idle);
    Ok((graph.parts.into_sinks()?, graph.warnings))
}

struct Graph<'a> {
    catalog: &'a Catalog,
    /// The abstract operators that may be used here.
    operators: &'a [(Name, Vec<Step>)],
    parts: Parts,
    /// The streams that the text has named so far, in lower case.
    named: BTreeMap<Text, Flow>,
    /// What the text has read from the catalog so far, in lower case.
    read: BTreeSet<Text>,
    /// The windows on streams that no operator has taken yet.
    idle_windows: Vec<Span>,
    warnings: Vec<Diagnostic>,
    steps: usize,
    /// How many abstract operators the step at hand is inside.
    depth: usize,
}

fn streams(count: usize) -> String {
    if count == 1 { "one stream".to_owned() } else { format!("{count} streams") }
}

impl Graph<'_> {
    fn count_step(&mut self, span: Span) -> Checked<()> {
        self.steps += 1;
        if self.steps <= MAX_STEPS {
            return Ok(());
        }
        let message = format!("this query comes to more than {MAX_STEPS} sources and operators");
        Err(Diagnostic::error(span, message).with_help("make several queries of it"))
    }

    fn check_predicate(&mut self, predicate: &Expr) {
        self.warnings.extend(lints::warning(predicate));
    }

    fn query(&mut self, query: &Query) -> Checked<Vec<Flow>> {
        let mut flows = Vec::new();
        for source in &query.sources {
            flows.extend(self.source(source)?);
            if flows.len() > MAX_STREAMS {
                let message = format!("a query can have at most {MAX_STREAMS} inputs");
                return Err(Diagnostic::error(source.span, message));
            }
        }
        Flow::number(&mut flows);
        let flows = self.fragment(&query.steps, flows, query.sinks.len())?;
        let (Some(first), Some(last)) = (query.sinks.first(), query.sinks.last()) else {
            return Ok(flows);
        };
        if flows.len() != query.sinks.len() {
            let (ending, sinks) = (streams(flows.len()), query.sinks.len());
            let help = match flows.len() < sinks {
                true => "Split() makes several streams of one",
                false => "name a sink for each, or combine them with Join, Union or Merge",
            };
            let message = format!("the operators end in {ending}, and the sinks take {sinks}");
            return Err(Diagnostic::error(first.span.to(last.span), message).with_help(help));
        }
        flows.into_iter().zip(&query.sinks).map(|(flow, sink)| self.sink(flow, sink)).collect()
    }

    fn sink(&mut self, flow: Flow, name: &Name) -> Checked<Flow> {
        let flow = self.settled(flow, name.span)?;
        let flow = self.christen(flow, name)?;
        self.parts.publish(&flow);
        self.named.insert(name.key(), Flow { window: None, ..flow.clone() });
        Ok(flow)
    }

    fn source(&mut self, source: &Source) -> Checked<Vec<Flow>> {
        self.count_step(source.span)?;
        let mut flows = match &source.kind {
            SourceKind::Subquery(query) => self.query(query)?,
            SourceKind::Stream(name) => vec![self.stream(name)?],
        };
        if let Some(window) = &source.window {
            flows = self.windowed(flows, window)?;
        }
        self.aliased(flows, source.alias.as_ref())
    }

    fn stream(&mut self, name: &Name) -> Checked<Flow> {
        if let Some(flow) = self.named.get(&name.key()) {
            return Ok(flow.clone());
        }
        self.read.insert(name.key());
        if name.is(flow::TIME) {
            return Ok(Flow::clock(name));
        }
        let schema = &self.catalog.find_relation(name)?.schema;
        if !schema.is_stream {
            let help =
                format!("make one of its changes: CREATE QUERY … AS SELECT ISTREAM * FROM {name}");
            let message = format!("a source is a stream, and `{}` is a table", name.text);
            return Err(Diagnostic::error(name.span, message).with_help(help));
        }
        Ok(Flow::of_catalog(name, schema))
    }

    /// Puts a window on each stream, for an operator downstream to take.
    fn windowed(&mut self, flows: Vec<Flow>, window: &Window) -> Checked<Vec<Flow>> {
        self.idle_windows.push(window.span);
        let put = |flow| {
            let flow = self.settled(flow, window.span)?;
            Ok(Flow { window: Some(flow.localised(window)?), ..flow })
        };
        flows.into_iter().map(put).collect()
    }

    fn aliased(&mut self, flows: Vec<Flow>, alias: Option<&Name>) -> Checked<Vec<Flow>> {
        let Some(alias) = alias else { return Ok(flows) };
        let [flow] = <[Flow; 1]>::try_from(flows).map_err(|flows| {
            let message = format!("a name is for one stream, and here are {}", flows.len());
            Diagnostic::error(alias.span, message)
        })?;
        let flow = self.christen(flow, alias)?;
        self.named.insert(alias.key(), flow.clone());
        Ok(vec![flow])
    }

    /// Gives a stream the user's name, in SQL too.
    fn christen(&mut self, mut flow: Flow, name: &Name) -> Checked<Flow> {
        if self.named.contains_key(&name.key()) || self.read.contains(&name.key()) {
            let message = format!("`{}` is already the name of something in this query", name.text);
            return Err(Diagnostic::error(name.span, message)
                .with_help("choose another name: a stream cannot be fed twice, or in a loop"));
        }
        if !self.parts.can_name(&flow) {
            flow = self.copied(flow, name.span)?;
        }
        self.parts.name(&mut flow, name);
        Ok(flow)
    }

    /// `sinks`: how many streams are wanted at the end, or 0 if nothing says.
    fn fragment(
        &mut self,
        steps: &[Step],
        mut flows: Vec<Flow>,
        sinks: usize,
    ) -> Checked<Vec<Flow>> {
        let (mut is_combined, mut is_split) = (false, false);
        for (position, step) in steps.iter().enumerate() {
            self.count_step(step.name.span)?;
            let Some((port, span)) = step.port else {
                let (before, wanted) = (flows.len(), wanted(&steps[position + 1..], sinks));
                flows = self.step(step, flows, wanted)?;
                is_combined |= flows.len() != before;
                is_split = flows.len() > before || is_split && flows.len() == before;
                continue;
            };
            let index = match port {
                Port::Input(_) if is_combined => {
                    Err("`$n` is an input, so it comes before the streams are combined or split"
                        .to_owned())
                }
                Port::Output(_) if !is_split => {
                    Err("`#n` is an output of a Split, so it comes after one".to_owned())
                }
                Port::Input(number) | Port::Output(number) => {
                    (number.checked_sub(1)).filter(|index| *index < flows.len()).ok_or_else(|| {
                        format!(
                            "there is no such stream: they are numbered from 1 to {}",
                            flows.len()
                        )
                    })
                }
            };
            let index = index.map_err(|message| Diagnostic::error(span, message))?;
            let given = self.step(step, vec![flows[index].clone()], 0)?;
            [flows[index]] = <[Flow; 1]>::try_from(given).map_err(|_| {
                Diagnostic::error(
                    span,
                    "only an operator with one input and one output can be put on a stream",
                )
            })?;
        }
        Ok(flows)
    }

    fn step(&mut self, step: &Step, flows: Vec<Flow>, wanted: usize) -> Checked<Vec<Flow>> {
        let name = &step.name;
        let flows = match &step.operator {
            Operator::Filter { predicate, partition } => {
                vec![self.filter(only(flows, name)?, predicate, partition, name)?]
            }
            Operator::Map { keeps_all, elements, partition } => {
                vec![self.map(only(flows, name)?, *keeps_all, elements, partition, name)?]
            }
            Operator::Aggregate { elements, group, window } => {
                vec![self.aggregate(only(flows, name)?, elements, group, window.as_ref(), name)?]
            }
            Operator::Call(call) => vec![self.call(only(flows, name)?, call, name.span)?],
            Operator::Join { predicate, windows } => {
                let sides = <[Flow; 2]>::try_from(flows)
                    .map_err(|it| miscount(name, "two streams", &it))?;
                vec![self.join(sides, predicate.as_ref(), windows, name)?]
            }
            Operator::Union | Operator::Merge { .. } if flows.len() < 2 => {
                return Err(miscount(name, "two streams or more", &flows));
            }
            Operator::Union => vec![self.union(flows, name)?],
            Operator::Merge { partition } => vec![self.merge(flows, partition, name)?],
            Operator::Split(predicates) => {
                self.split(only(flows, name)?, predicates, wanted, name)?
            }
            Operator::Window(window) => self.windowed(flows, window)?,
            Operator::Abstract => self.abstract_operator(name, flows, wanted)?,
        };
        self.aliased(flows, step.alias.as_ref())
    }

    fn abstract_operator(
        &mut self,
        name: &Name,
        mut flows: Vec<Flow>,
        wanted: usize,
    ) -> Checked<Vec<Flow>> {
        let all = self.operators;
        let position = all.iter().position(|(defined, _)| defined == name).ok_or_else(|| {
            Diagnostic::error(
                name.span,
                format!("there is no operator called `{}` here", name.text),
            )
            .with_help("define it with `OPERATOR name = …;`, before any operator that uses it")
            .suggesting(&name.text, all.iter().map(|(it, _)| &*it.text).chain(BUILT_IN))
        })?;
        if self.depth * QUERY_DEPTH > MAX_DEPTH {
            return Err(too_deep(name.span).with_help("an abstract operator is three levels"));
        }
        if flows.len() > 1 {
            Flow::number(&mut flows);
        }
        (self.operators, self.depth) = (&all[..position], self.depth + 1);
        let flows = self.fragment(&all[position].1, flows, wanted);
        (self.operators, self.depth) = (all, self.depth - 1);
        flows
    }
}

/// How many streams the steps after a Split, or else the sinks, expect it to make.
fn wanted(after: &[Step], sinks: usize) -> usize {
    let keeps_count =
        |step: &&Step| step.port.is_some() || matches!(step.operator, Operator::Window(_));
    let following: Vec<_> = after.iter().take_while(keeps_count).collect();
    let numbers = following.iter().filter_map(|step| match step.port? {
        (Port::Output(number), _) => Some(number),
        (Port::Input(_), _) => None,
    });
    let is_last = following.len() == after.len() && sinks > 0;
    if is_last { sinks } else { numbers.max().unwrap_or(0) }.min(MAX_STREAMS)
}

fn miscount(operator: &Name, takes: &str, flows: &[Flow]) -> Diagnostic {
    let message =
        format!("`{}` takes {takes}, and is given {}", operator.text, streams(flows.len()));
    Diagnostic::error(operator.span, message)
}

fn only(flows: Vec<Flow>, operator: &Name) -> Checked<Flow> {
    let [flow] = <[Flow; 1]>::try_from(flows).map_err(|flows| {
        let help = format!(
            "say which, as in `$1.{0}` or after a Split `#1.{0}`, or combine them first",
            operator.text
        );
        miscount(operator, "one stream", &flows).with_help(help)
    })?;
    Ok(flow)
}
