//! `transom sql` on a terminal.

mod completion;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};

use self::completion::Words;
use super::client::Remote;
use super::rows::RowFormat;
use super::{statements, watch};

const HELP: &str = "\
A statement ends with ; and may take several lines. Tab completes names.

  WATCH name;  WATCH SELECT …;   live results, until Ctrl-C
  SHOW TABLES;  DESCRIBE name;   also STREAMS, QUERIES, SERVICES
  EXPLAIN name;                  a query's plan
  \\format text|json|csv          how rows are printed
  exit                           or Ctrl-D
";

pub async fn run(remote: &Remote, mut format: RowFormat) -> Result<()> {
    let config = Config::builder().completion_type(CompletionType::List).max_history_size(1000)?;
    let mut editor =
        Editor::<Words, FileHistory>::with_config(config.history_ignore_space(true).build())?;
    editor.set_helper(Some(Words::of(remote).await?));
    let history = history_file();
    history.iter().for_each(|path| _ = editor.load_history(path));
    writeln!(io::stderr(), "Connected to {}. Type `help` for help.", remote.place())?;
    loop {
        let entry = match editor.readline("transom> ") {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            entry => entry?,
        };
        // A password that was typed into a statement is not kept.
        if crate::sql::secrets::hide(&entry) == entry && editor.add_history_entry(&entry)? {
            history.iter().for_each(|path| _ = editor.append_history(path));
        }
        let done = match Command::of(&entry) {
            Command::Exit => return Ok(()),
            Command::Help => write!(io::stderr(), "{HELP}").map_err(Into::into),
            Command::Format(name) => (RowFormat::from_str(name, true)
                .map(|chosen| format = chosen))
            .map_err(|_| anyhow!("the formats are text, json and csv")),
            Command::Watch(subject) => until_ctrl_c(watch::follow(remote, subject, format)).await,
            Command::Statements => {
                until_ctrl_c(statements::send(remote, entry.clone(), format)).await
            }
        };
        if let Err(error) = done {
            super::print_error(&error);
        }
        if ["CREATE", "DROP"].iter().any(|verb| entry.to_uppercase().contains(verb))
            && let Ok(words) = Words::of(remote).await
        {
            editor.set_helper(Some(words));
        }
    }
}

#[derive(Debug, PartialEq)]
enum Command<'a> {
    Exit,
    Help,
    Format(&'a str),
    Watch(&'a str),
    Statements,
}

impl<'a> Command<'a> {
    fn of(entry: &'a str) -> Self {
        let entry = entry.trim().trim_end_matches(';');
        let (word, rest) = entry.split_once(char::is_whitespace).unwrap_or((entry, ""));
        match word.to_lowercase().as_str() {
            "exit" | "quit" | "\\q" => Self::Exit,
            "\\format" => Self::Format(rest.trim()),
            "watch" => Self::Watch(rest.trim()),
            word if word == "help" || word.starts_with(['\\', '?']) => Self::Help,
            _ => Self::Statements,
        }
    }

    /// Whether Enter ends `entry`, rather than starting another line of it.
    fn is_complete(entry: &'a str) -> bool {
        !matches!(Self::of(entry), Self::Watch(_) | Self::Statements)
            || crate::sql::is_complete(entry)
    }
}

async fn until_ctrl_c(work: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::select! {
        done = work => done,
        _ = tokio::signal::ctrl_c() => Ok(writeln!(io::stderr())?),
    }
}

fn history_file() -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let folder =
        state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("transom");
    std::fs::create_dir_all(&folder).ok().map(|()| folder.join("history"))
}

#[cfg(test)]
mod tests {
    use super::Command;

    #[test]
    fn an_entry_goes_on_until_its_semicolon() {
        for open in [
            "SELECT 1",
            "SELECT ';",
            "SELECT 1 -- ;",
            "SELECT /* ;",
            "watch t",
            "CREATE QUERY q AS AQL $$ s : : t;",
            "SELECT 1; SELECT",
            "BEGIN;",
            "begin; DELETE FROM t;",
        ] {
            assert!(!Command::is_complete(open), "{open}");
        }
        for whole in [
            "",
            "-- note",
            "SELECT\n1; -- note",
            "SELECT `;`;",
            "SELECT \\;",
            "CREATE QUERY q AS AQL $$ s : Filter(’a;’) : t; $$;",
            "BEGIN; DELETE FROM t; COMMIT;",
            "help",
            "\\format csv",
        ] {
            assert!(Command::is_complete(whole), "{whole}");
        }
        assert_eq!(Command::of(" Watch SELECT 1;"), Command::Watch("SELECT 1"));
    }
}
