//! What a script says. Names, values and times are made sense of when their step is taken.

use std::time::Duration;

use transom_sdk::Zone;

use super::lexer::{Fragment, Line, Pair};
use crate::sql::ast::Statement;

pub struct Script<'a> {
    /// Files and folders, relative to the script. With none, the rules are in the script's own folder.
    pub rules: Vec<String>,
    pub zone: Zone,
    /// The steps that every test starts with.
    pub setup: Vec<TestStep<'a>>,
    pub tests: Vec<Test<'a>>,
}

pub struct Test<'a> {
    /// Empty in a script with no `test` line, which is one test.
    pub name: &'a str,
    pub steps: Vec<TestStep<'a>>,
}

pub struct TestStep<'a> {
    pub line: Line<'a>,
    /// The index of the last line that belongs to the step.
    pub last_line: usize,
    /// Where the clock moves first.
    pub time: Option<Fragment<'a>>,
    pub action: Action<'a>,
}

pub enum Action<'a> {
    Wait(Duration),
    Change {
        table: Fragment<'a>,
        is_deletion: bool,
        row: Vec<Pair<'a>>,
    },
    Load {
        table: Fragment<'a>,
        file: Fragment<'a>,
    },
    Device {
        name: Fragment<'a>,
        change: DeviceChange<'a>,
        answers: Vec<Answer<'a>>,
    },
    Publish {
        topic: Fragment<'a>,
        payload: Fragment<'a>,
    },
    /// With no files, the script's own rules.
    Reload(Vec<String>),
    Restart {
        downtime: Duration,
    },
    Sql(Vec<Statement>),
    Watch(Vec<Fragment<'a>>),
    /// `end` is where the keyword ends in the script.
    Expect {
        end: usize,
        lines: Vec<Line<'a>>,
    },
    ExpectNothing,
    ExpectNo(Vec<Fragment<'a>>),
}

/// What a `device` line says of its device.
pub enum DeviceChange<'a> {
    Appears { interface: Fragment<'a>, attributes: Vec<Pair<'a>> },
    Changes(Vec<Pair<'a>>),
    Leaves,
    Returns,
    Raises { event: Fragment<'a>, fields: Vec<Pair<'a>> },
}

pub struct Answer<'a> {
    pub function: Fragment<'a>,
    pub when: Vec<Pair<'a>>,
    pub after: Duration,
    /// Rows, or why it fails.
    pub outcome: Result<Vec<Vec<Pair<'a>>>, String>,
}

impl TestStep<'_> {
    pub fn is_event(&self) -> bool {
        matches!(
            self.action,
            Action::Change { .. }
                | Action::Publish { .. }
                | Action::Reload(_)
                | Action::Restart { .. }
                | Action::Device { change: DeviceChange::Raises { .. }, .. }
        )
    }

    pub fn is_expectation(&self) -> bool {
        matches!(self.action, Action::Expect { .. } | Action::ExpectNothing | Action::ExpectNo(_))
    }
}
