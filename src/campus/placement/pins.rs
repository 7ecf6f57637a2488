//! The option `pin`, with which users say where steps run.

use transom_sdk::Text;

use super::steps::{Step, Steps};
use crate::catalog::{Catalog, OwnOptions, Pin};
use crate::sql::ast::Name;
use crate::sql::{Diagnostic, Span};

#[derive(Debug, Default)]
pub struct Pins {
    /// Each step's name, unless it is the outermost, with its node.
    pins: Vec<(Option<Name>, Text)>,
    pub span: Span,
}

impl Pins {
    pub fn read(options: &mut OwnOptions, catalog: &Catalog) -> Result<Self, Diagnostic> {
        let written = Pin::read_all(options)?;
        let span = written.first().map(|pin| pin.node.span).unwrap_or_default();
        let pin = |Pin { step, node }| catalog.find_node(&node).map(|_| (step, node.key()));
        Ok(Self { pins: written.into_iter().map(pin).collect::<Result<_, _>>()?, span })
    }

    pub fn is_empty(&self) -> bool {
        self.pins.is_empty()
    }

    /// The node that each step is pinned to.
    pub(super) fn resolve(&self, steps: &Steps) -> Result<Vec<Option<&Text>>, Diagnostic> {
        let mut nodes = vec![None; steps.all.len()];
        let computed = || steps.all.iter().enumerate().filter(|(_, it)| it.computation().is_some());
        for (label, node) in &self.pins {
            let is_meant = |(place, step): &(usize, &Step)| match label {
                Some(_) => step.label == *label,
                None => *place == steps.all.len() - 1,
            };
            let meant: Vec<_> = computed().filter(is_meant).map(|(place, _)| place).collect();
            if let Some(label) = label.as_ref().filter(|_| meant.is_empty()) {
                let known = computed().filter_map(|(_, step)| step.label.as_ref());
                let mut known: Vec<_> = known.map(|label| format!("`{}`", label.text)).collect();
                known.dedup();
                let message =
                    format!("`{}` is not a step that can be placed by itself", label.text);
                return Err(Diagnostic::error(self.span, message)
                    .with_help(format!("those that can are {}", known.join(", "))));
            }
            if meant.into_iter().any(|place| nodes[place].replace(node).is_some()) {
                return Err(Diagnostic::error(self.span, "a step is pinned twice"));
            }
        }
        Ok(nodes)
    }
}
