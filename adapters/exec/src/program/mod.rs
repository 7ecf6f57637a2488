//! An adapter in any language: a long-running program that speaks JSON Lines.

mod devices;
mod line;
mod questions;
mod rows;
mod session;
mod sink;

use transom_sdk::plain::Routes;
use transom_sdk::{Adapter, Decoder, Discovery, Interface, OptionError, Options, Schema};
use transom_sdk::{Sink, Source};

use devices::Devices;
use rows::Rows;
use session::Launcher;
use sink::ProgramSink;

/// `USING program`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Program;

impl Adapter for Program {
    fn name(&self) -> &'static str {
        "program"
    }

    fn rules_file_only(&self) -> bool {
        true
    }

    fn source(
        &self,
        schema: &Schema,
        options: &mut Options,
    ) -> Result<Box<dyn Source>, OptionError> {
        let decoder = Decoder::new(schema, &[], options)?;
        Ok(Box::new(Rows { decoder, launcher: Launcher::new(&schema.name, options)? }))
    }

    fn sink(&self, schema: &Schema, options: &mut Options) -> Result<Box<dyn Sink>, OptionError> {
        Ok(Box::new(ProgramSink::new(schema, options)?))
    }

    fn discovery(
        &self,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Box<dyn Discovery>, OptionError> {
        // The program does its own mapping, so no option remaps what it says.
        let routes = Routes::new(interface, &mut Options::new(Vec::new(), options.zone().clone()))?;
        Ok(Box::new(Devices { routes, launcher: Launcher::new(&interface.name, options)? }))
    }
}
