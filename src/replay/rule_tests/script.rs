//! What a script says. Names, values and times are made sense of when their step is taken.

use std::time::Duration;

use transom_sdk::Zone;

use super::words::{Line, Pair, Piece};
use crate::sql::ast::Statement;

pub struct Script<'a> {
    /// Files and folders, relative to the script. With none it is the script's own folder.
    pub rules: Vec<String>,
    pub zone: Zone,
    /// The steps that every test starts with.
    pub setup: Vec<Step<'a>>,
    pub tests: Vec<Test<'a>>,
}

pub struct Test<'a> {
    /// Empty in a script with no `test` line, which is one test.
    pub name: &'a str,
    pub steps: Vec<Step<'a>>,
}

pub struct Step<'a> {
    pub line: Line<'a>,
    /// The index of the last line that belongs to it.
    pub last_line: usize,
    /// Where the clock moves first.
    pub time: Option<Piece<'a>>,
    pub action: Action<'a>,
}

pub enum Action<'a> {
    Wait(Duration),
    Change {
        table: Piece<'a>,
        is_deletion: bool,
        row: Vec<Pair<'a>>,
    },
    Load {
        table: Piece<'a>,
        file: Piece<'a>,
    },
    Device {
        name: Piece<'a>,
        news: News<'a>,
        answers: Vec<Answer<'a>>,
    },
    Sql(Vec<Statement>),
    Watch(Vec<Piece<'a>>),
    /// `end` is where the keyword ends in the script.
    Expect {
        end: usize,
        lines: Vec<Line<'a>>,
    },
    ExpectNothing,
    ExpectNo(Vec<Piece<'a>>),
}

/// What a `device` line says of its device.
pub enum News<'a> {
    Appears { interface: Piece<'a>, attributes: Vec<Pair<'a>> },
    Changes(Vec<Pair<'a>>),
    Leaves,
    Returns,
    Raises { event: Piece<'a>, fields: Vec<Pair<'a>> },
}

pub struct Answer<'a> {
    pub function: Piece<'a>,
    pub when: Vec<Pair<'a>>,
    pub after: Duration,
    /// Rows, or why it fails.
    pub outcome: Result<Vec<Vec<Pair<'a>>>, String>,
}

impl Step<'_> {
    pub fn is_event(&self) -> bool {
        matches!(
            self.action,
            Action::Change { .. } | Action::Device { news: News::Raises { .. }, .. }
        )
    }

    pub fn is_expectation(&self) -> bool {
        matches!(self.action, Action::Expect { .. } | Action::ExpectNothing | Action::ExpectNo(_))
    }
}
