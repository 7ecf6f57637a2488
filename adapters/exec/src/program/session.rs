//! One run of a program, from its start to its death.

use std::process::Stdio;

use serde_json::Value as Tree;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use transom_sdk::{Error, OptionError, Options, Text};

use super::line::Said;
use crate::command::CommandLine;
use crate::process::{Group, LARGEST_ANSWER};

/// How many lines wait for a program that is not reading.
const UNREAD_LINES: usize = 64;

pub struct Launcher {
    command: CommandLine,
    /// What the statement is about, for the log.
    subject: Text,
    may_quote: bool,
}

impl Launcher {
    pub fn new(subject: &Text, options: &mut Options) -> Result<Self, OptionError> {
        let is_secret = options.is_secret("command");
        let parse = |text: &str| CommandLine::parse(text, &[], is_secret);
        let command = options.required_with("command", "python3 /etc/transom/adapter.py", parse)?;
        Ok(Self { command, subject: subject.clone(), may_quote: !is_secret })
    }

    pub fn label(&self) -> &str {
        self.command.label()
    }

    /// Whether what the program says can be shown, with no secret for it to repeat.
    pub fn may_quote(&self) -> bool {
        self.may_quote
    }

    pub fn start(&self) -> Result<Session, Error> {
        let cannot = |why| Error::new(format!("cannot run {}: {why}", self.label()));
        let mut command = self.command.render(&[])?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.process_group(0).spawn().map_err(cannot)?;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let process = Group(child);
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
            return Err(cannot(std::io::ErrorKind::BrokenPipe.into()));
        };
        let (orders, unsent) = mpsc::channel(UNREAD_LINES);
        let mut pipes = JoinSet::new();
        pipes.spawn(send(unsent, stdin));
        pipes.spawn(log(stderr, self.may_quote.then(|| self.subject.clone())));
        Ok(Session {
            label: self.label().to_owned(),
            may_quote: self.may_quote,
            process,
            stdout: BufReader::new(stdout),
            orders,
            _pipes: pipes,
        })
    }
}

/// A running program. Dropping this kills it.
pub struct Session {
    label: String,
    may_quote: bool,
    process: Group,
    stdout: BufReader<ChildStdout>,
    /// Lines for its standard input.
    pub orders: mpsc::Sender<Tree>,
    _pipes: JoinSet<()>,
}

impl Session {
    /// The next thing that it says, or nothing once it can say no more.
    pub async fn next(&mut self) -> Option<Result<Said, Error>> {
        loop {
            match read_line(&mut self.stdout, LARGEST_ANSWER).await? {
                Line::TooLong => return Some(Err(Error::new("a line is longer than 16 MiB"))),
                Line::Whole(line) if line.trim_ascii().is_empty() => {}
                Line::Whole(line) => {
                    return Some(Said::parse(line.trim_ascii(), self.may_quote));
                }
            }
        }
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.process.0.try_wait(), Ok(None))
    }

    /// Makes sure that it is dead, and says how it ended.
    pub async fn end(mut self) -> Error {
        let label = &self.label;
        // Its output closes a moment before its status can be had.
        match self.process.status_within(std::time::Duration::from_secs(1)).await {
            Some(status) => {
                Error::new(format!("{label} ended with {status}, and will be restarted"))
            }
            None => Error::new(format!("{label} closed its output, and will be restarted")),
        }
    }
}

enum Line {
    Whole(Vec<u8>),
    TooLong,
}

async fn read_line(pipe: &mut BufReader<impl AsyncRead + Unpin>, limit: usize) -> Option<Line> {
    let (mut line, mut is_too_long) = (Vec::new(), false);
    loop {
        let read = pipe.take(limit as u64).read_until(b'\n', &mut line).await.ok()?;
        if read == 0 {
            return None;
        } else if read < limit || line.ends_with(b"\n") {
            return Some(if is_too_long { Line::TooLong } else { Line::Whole(line) });
        }
        is_too_long = true;
        line.clear();
    }
}

/// Lines go through this one task, so that a call that is dropped never leaves half of one.
async fn send(mut orders: mpsc::Receiver<Tree>, mut stdin: ChildStdin) {
    while let Some(order) = orders.recv().await {
        if stdin.write_all(format!("{order}\n").as_bytes()).await.is_err() {
            return;
        }
    }
}

/// With no `subject` the lines are read and not shown, since they may quote a secret.
async fn log(stderr: ChildStderr, subject: Option<Text>) {
    let mut stderr = BufReader::new(stderr);
    while let Some(line) = read_line(&mut stderr, 64 << 10).await {
        if let (Line::Whole(line), Some(subject)) = (line, &subject) {
            tracing::info!("{subject}: {}", String::from_utf8_lossy(line.trim_ascii_end()));
        }
    }
}
