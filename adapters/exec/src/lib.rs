//! Programs as adapters for Transom: [`Exec`] runs one for each call, and [`Program`] keeps one running.

mod command;
mod process;
mod program;

use std::sync::Arc;

use transom_sdk::plain::{self, Outputs};
use transom_sdk::{Adapter, Call, CallError, Error, Function, Host, Interface, OptionError};
use transom_sdk::{Options, Service, Text, Value};

use command::CommandLine;
pub use program::Program;

/// `USING exec`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Exec;

impl Adapter for Exec {
    fn name(&self) -> &'static str {
        "exec"
    }

    fn rules_file_only(&self) -> bool {
        true
    }

    fn service(
        &self,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Arc<dyn Service>, OptionError> {
        // All are asked for first, so that none is taken for a misspelling of a missing one.
        options.text("command")?;
        for function in &interface.functions {
            options.text(&Options::key(&function.name, "command"))?;
        }
        let scripts = interface.functions.iter().map(|function| Script::new(function, options));
        let scripts = scripts.collect::<Result<_, _>>()?;
        Ok(Arc::new(Scripts { scripts, may_quote: !options.has_secrets() }))
    }
}

struct Script {
    function: Text,
    command: CommandLine,
    outputs: Outputs,
}

impl Script {
    fn new(function: &Function, options: &mut Options) -> Result<Self, OptionError> {
        let own = Options::key(&function.name, "command");
        let name = if options.has(&own) { &own } else { "command" };
        if !options.has(name) {
            let misspelling = Some(options.missing(&own, "")).filter(|e| e.option().is_some());
            return Err(misspelling.unwrap_or_else(|| options.missing(name, EXAMPLE)));
        }
        let is_secret = options.is_secret(name);
        let parse = |text: &str| CommandLine::parse(text, &function.inputs, is_secret);
        Ok(Self {
            function: function.name.clone(),
            command: options.required_with(name, EXAMPLE, parse)?,
            outputs: Outputs::new(function, options)?,
        })
    }
}

const EXAMPLE: &str = "/usr/local/bin/script";

struct Scripts {
    scripts: Vec<Script>,
    /// Whether what a program complains of can be shown, with no secret for it to repeat.
    may_quote: bool,
}

#[transom_sdk::async_trait]
impl Service for Scripts {
    async fn call(&self, _: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        let name = &call.function.name;
        let script =
            (self.scripts.iter().find(|script| script.function.eq_ignore_ascii_case(name)))
                .ok_or_else(|| CallError::Refused(Error::new(format!("no function `{name}`"))))?;
        let mut command = script.command.render(&call.inputs).map_err(CallError::Refused)?;
        command.env("TRANSOM_FUNCTION", name.as_str()).env("TRANSOM_CALL_KEY", call.key.as_str());
        let input = [&plain::inputs(call)[..], b"\n"].concat();
        let answer = process::run(command, &input, script.command.label(), self.may_quote).await?;
        script.outputs.rows(answer.into())
    }

    async fn ping(&self, _: &Arc<dyn Host>) -> Result<(), Error> {
        match self.scripts.iter().find(|script| !script.command.is_runnable()) {
            Some(script) => Err(Error::new(format!("cannot run {}", script.command.label()))),
            None => Ok(()),
        }
    }

    fn address(&self) -> String {
        let mut programs: Vec<_> = self.scripts.iter().map(|s| s.command.label()).collect();
        programs.sort_unstable();
        programs.dedup();
        programs.join(", ")
    }
}
