//! Plays a case to the engine.

use std::ops::Range;

use fastrand::Rng;
use transom_sdk::{Reading, Text, Timestamp, Value};

use super::case::{
    Action, Case, DOOR, END, Event, LATE, LATENESS, Outcome, RELATIONS, SCHEMA, Step,
};
use super::model::{Row, SECOND};
use crate::catalog::Key;
use crate::ddl::{Instance, Origin};
use crate::engine::batch::{Bag, copies, negate};
use crate::engine::tests::rig::{Rig, millis};
use crate::engine::{Input, Offload, Output, Task};
use crate::sql::{self, Diagnostic};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Variant {
    Plain,
    Unoptimised,
    /// Saved and restored at the points that this seed picks.
    Restored(u64),
    /// With nearly every step a task, which ends at a time that this seed picks.
    Lagging(u64),
    /// With no history.
    Idle,
}

pub struct Played {
    pub outcome: Outcome,
    /// Of each query, in the end.
    pub state_bytes: Vec<Value>,
    /// Whether a query outgrew its `max_state`.
    pub has_stopped: bool,
    /// Whether `q` reads the stream `late`, and so runs behind.
    pub is_late: bool,
}

pub fn play(case: &Case, variant: Variant) -> Result<Played, Diagnostic> {
    let mut rig = Rig::new();
    if variant == Variant::Unoptimised {
        rig.instance.skip_optimiser();
    }
    rig.run(SCHEMA);
    if case.acts {
        rig.run(DOOR);
        let (name, interface, address) = ("front".into(), "lock".into(), "here".into());
        let (discovery, attributes, rival) = Default::default();
        rig.instance
            .engine
            .handle(Input::ServiceFound {
                name,
                interface,
                discovery,
                address,
                attributes,
                rival,
                identity: None,
            })
            .unwrap();
    }
    let mut restores =
        if let Variant::Restored(seed) = variant { Some(Rng::with_seed(seed)) } else { None };
    let mut delays =
        if let Variant::Lagging(seed) = variant { Some(Rng::with_seed(seed)) } else { None };
    let offload = delays.as_mut().map(|rng| Offload::Above(rng.usize(..3)));
    rig.instance.engine.set_offload(offload.unwrap_or_default());
    let mut tasks = Vec::new();
    let (mut outcome, mut result) = (Outcome::default(), Bag::default());
    let history = if variant == Variant::Idle { &[] } else { &case.history[..] };
    let mut seconds: Vec<_> = history.iter().map(|event| event.arrives).collect();
    seconds.extend([0, case.created, END + LATENESS + 1]);
    seconds.sort_unstable();
    seconds.dedup();
    for pair in seconds.windows(2) {
        if pair[0] == case.created {
            case.statements.iter().try_for_each(|statement| run(&mut rig, statement))?;
        }
        for event in history.iter().filter(|event| event.arrives == pair[0]) {
            send(&mut rig.instance, event)?;
        }
        if case.acts {
            answer_calls(&mut rig, pair[0]..pair[1], &mut outcome, &mut result);
        }
        if let Some(rng) = &mut delays {
            let end = millis(pair[1] * 1000 - 1);
            for output in end_some_tasks(&mut rig, end, &mut tasks, rng) {
                record(output, &mut outcome, &mut result);
            }
        }
        for output in rig.move_to(millis(pair[1] * 1000)) {
            match output {
                Output::Task { query, task } => tasks.push((query, task)),
                other => record(other, &mut outcome, &mut result),
            }
        }
        if restores.as_mut().is_some_and(|rng| rng.u8(..4) == 0) {
            rig.save_and_restore(if pair[0] < case.created { &[] } else { &["q"] });
        }
    }
    rig.instance.engine.settle();
    while let Some(output) = rig.instance.engine.poll() {
        record(output, &mut outcome, &mut result);
    }
    let queries = rig.rows("sys.queries");
    let has_stopped = queries.iter().any(|row| row[1] == "failed".into());
    let state_bytes = queries.iter().map(|row| row[3].clone()).collect();
    let read = rig.instance.catalog().upstream(&[Key::relation("q")]);
    let is_late = read.contains(&Key::relation(RELATIONS[LATE]));
    Ok(Played { outcome, state_bytes, has_stopped, is_late })
}

/// Goes on to `now`, and there lets tasks end for as long as `rng` likes. Gives all other outputs.
fn end_some_tasks(
    rig: &mut Rig,
    now: Timestamp,
    tasks: &mut Vec<(Text, Task)>,
    rng: &mut Rng,
) -> Vec<Output> {
    let mut others = Vec::new();
    loop {
        for output in rig.move_to(now) {
            match output {
                Output::Task { query, task } => tasks.push((query, task)),
                other => others.push(other),
            }
        }
        tasks.retain(|(query, task)| rig.instance.engine.awaits(query, task));
        if tasks.is_empty() || rng.u8(..16) == 0 {
            return others;
        }
        let query = Some(tasks.swap_remove(rng.usize(..tasks.len())).0);
        rig.instance.engine.handle(Input::TaskDone { query }).unwrap();
    }
}

/// Lets these seconds pass, with a door that answers at once.
fn answer_calls(rig: &mut Rig, seconds: Range<i64>, outcome: &mut Outcome, result: &mut Bag) {
    let mut now = millis(seconds.start * 1000);
    loop {
        let mut has_answered = false;
        for output in rig.move_to(now) {
            let Output::Call { attempt, call, .. } = output else {
                record(output, outcome, result);
                continue;
            };
            outcome.actions.push((now.nanos(), integers([call.inputs.into()].into_iter())[0]));
            rig.instance
                .engine
                .handle(Input::Answer { attempt, result: Ok(vec![vec![true.into()]]) })
                .unwrap();
            has_answered = true;
        }
        match rig.instance.engine.next_deadline() {
            _ if has_answered => {}
            Some(due) if due < millis(seconds.end * 1000) => {
                rig.instance.engine.commit();
                now = due.max(now);
                rig.instance.engine.begin(now);
            }
            _ => return,
        }
    }
}

fn run(rig: &mut Rig, statement: &str) -> Result<(), Diagnostic> {
    rig.try_run(statement).map(drop)
}

pub fn send(instance: &mut Instance, event: &Event) -> Result<(), Diagnostic> {
    let values = |row: &Row| row.map(|value| Some(value.into())).to_vec();
    let reading = match &event.action {
        Action::Arrive(row) | Action::ArriveTooLate(row) | Action::Insert(row) => {
            let time = (event.relation == LATE).then(|| Some(millis(event.second * 1000).into()));
            Reading::Row(values(row).into_iter().chain(time).collect())
        }
        Action::Delete(row) => Reading::Deletion(values(row)),
        Action::Rewrite { statement, .. } | Action::Ask { statement, .. } => {
            let prepared = instance.prepare(&sql::parse(statement)?[0], Origin::Request)?;
            return instance.execute(prepared).map(drop);
        }
    };
    let table = RELATIONS[event.relation].into();
    instance.engine.handle(Input::Write { table, readings: vec![reading] }).unwrap();
    Ok(())
}

fn integers(rows: impl Iterator<Item = crate::engine::Row>) -> Vec<Row> {
    let integer = |value: &Value| {
        let number = if let Value::Integer(number) = value { Some(*number) } else { None };
        assert!(number.is_some() || value.is_null(), "{value:?} is not an integer");
        number
    };
    rows.map(|row| [0, 1, 2].map(|column| integer(&row[column]))).collect()
}

pub fn record(output: Output, outcome: &mut Outcome, result: &mut Bag) {
    match output {
        Output::Changes { relation, at, changes }
            if relation.name.as_str() == "q" && at.nanos() <= END * SECOND =>
        {
            for (row, weight) in &changes {
                result.add(row.clone(), *weight);
                assert!(result.count(row) >= 0, "{row:?} was deleted at {at}, and was not there");
            }
            let mut left = integers(copies(negate(&changes).collect()));
            left.reverse();
            outcome.steps.push(Step { time: at.nanos(), left, entered: integers(copies(changes)) });
        }
        Output::Answered { answer, .. } => {
            outcome.answers.push(super::model::sorted(integers(answer.unwrap().rows.into_iter())));
        }
        _ => {}
    }
}
