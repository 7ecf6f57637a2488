use std::sync::Arc;

use crate::{
    Discovery, HeldOutput, Interface, OptionError, Options, Schema, Service, Sink, Source,
};

/// A protocol: the `mqtt` in `USING mqtt`.
///
/// Each method only reads options, and does no I/O. The gateway reports any option left unread.
/// The defaults say that the adapter cannot be used in that way.
pub trait Adapter: Send + Sync + 'static {
    /// The name that follows `USING`.
    fn name(&self) -> &'static str;

    /// Whether it reaches so far into the machine that only a rules file may use it.
    fn rules_file_only(&self) -> bool {
        false
    }

    /// `CREATE STREAM … USING` and `CREATE TABLE … USING`.
    fn source(&self, _: &Schema, _: &mut Options) -> Result<Box<dyn Source>, OptionError> {
        Err(OptionError::unsupported(self.name(), "source"))
    }

    /// `CREATE SINK … USING`.
    fn sink(&self, _: &Schema, _: &mut Options) -> Result<Box<dyn Sink>, OptionError> {
        Err(OptionError::unsupported(self.name(), "sink"))
    }

    /// `CREATE SERVICE … USING`.
    fn service(&self, _: &Interface, _: &mut Options) -> Result<Arc<dyn Service>, OptionError> {
        Err(OptionError::unsupported(self.name(), "service"))
    }

    /// `CREATE DISCOVERY … USING`.
    fn discovery(&self, _: &Interface, _: &mut Options) -> Result<Box<dyn Discovery>, OptionError> {
        Err(OptionError::unsupported(self.name(), "discovery"))
    }

    /// The output of a [`Hold`](crate::Hold) that one of its services gave, from that hold's options.
    fn held_output(&self, _: &mut Options) -> Result<Arc<dyn HeldOutput>, OptionError> {
        Err(OptionError::new(format!("the `{}` adapter holds no outputs", self.name())))
    }
}
