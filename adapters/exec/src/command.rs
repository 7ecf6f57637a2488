//! A command line, split into words before any value goes in. So a value is always one argument.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tokio::process::Command;
use transom_sdk::{Error, Field, Template, Type, Value, excerpt};

const SHELLS: [&str; 6] = ["ash", "bash", "dash", "ksh", "sh", "zsh"];

pub struct CommandLine {
    program: String,
    arguments: Vec<Template>,
    is_secret: bool,
}

impl CommandLine {
    pub fn parse(text: &str, inputs: &[Field], is_secret: bool) -> Result<Self, Error> {
        let words = shlex::split(text).ok_or_else(|| Error::new("a quotation is not closed"))?;
        let names: Vec<&str> = inputs.iter().map(|input| input.name.as_str()).collect();
        let mut arguments = Vec::new();
        for (position, word) in words.iter().enumerate() {
            let template = Template::parse(word, &names)?;
            for (_, input) in inputs.iter().enumerate().filter(|&(i, _)| template.mentions(i)) {
                check_placement(input, &words[..position])?;
            }
            arguments.extend((position > 0).then_some(template));
        }
        let program = words.into_iter().next().ok_or_else(|| Error::new("it names no program"))?;
        Ok(Self { program, arguments, is_secret })
    }

    pub fn render(&self, inputs: &[Value]) -> Result<Command, Error> {
        let mut command = Command::new(&self.program);
        let mut takes_options = true;
        for template in &self.arguments {
            let mut starts_with_value = false;
            let argument = template.render(inputs, |argument, value| {
                starts_with_value |= argument.is_empty() && !value.is_empty();
                argument.push_str(value);
            });
            if argument.contains('\0') {
                return Err(Error::new("an argument cannot hold a NUL character"));
            } else if starts_with_value && takes_options && looks_like_option(&argument) {
                let (shown, fix) = (excerpt(&argument), "put `--` before it in the command");
                return Err(Error::new(format!(
                    "the input `{shown}` would pass for an option; {fix}"
                )));
            }
            takes_options &= argument != "--";
            command.arg(argument);
        }
        Ok(command)
    }

    /// What messages call it.
    pub fn label(&self) -> &str {
        if self.is_secret { "the command" } else { &self.program }
    }

    pub fn is_runnable(&self) -> bool {
        let is_executable = |path: &Path| {
            path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        };
        if self.program.contains('/') {
            return is_executable(self.program.as_ref());
        }
        let folders = env::var_os("PATH").unwrap_or_default();
        env::split_paths(&folders).any(|folder| is_executable(&folder.join(&self.program)))
    }
}

/// Refuses an input in the word that follows the words `before`, if it cannot be data there.
fn check_placement(input: &Field, before: &[String]) -> Result<(), Error> {
    let is_shell = |word: &String| SHELLS.iter().any(|shell| Path::new(word).ends_with(shell));
    let is_dash_c =
        |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    // A shell's script is the first word after `-c` that is not another flag.
    let mut flags = before.iter().rev().take_while(|word| word.starts_with('-'));
    let is_script = before.iter().any(is_shell) && flags.any(is_dash_c);
    let why = match input.ty {
        _ if before.is_empty() => "cannot choose the program",
        _ if is_script => "would be run by the shell; put it after the script, and use \"$1\"",
        Type::Blob => "is a BLOB, which travels only on standard input",
        _ => return Ok(()),
    };
    Err(Error::new(format!("the input `{}` {why}", input.name)))
}

fn looks_like_option(argument: &str) -> bool {
    argument.starts_with('-') && !argument.parse().is_ok_and(f64::is_finite)
}
