//! The option `pin`, with which users say where steps run.

use transom_sdk::Text;

use super::steps::{Step, Steps};
use crate::catalog::{Catalog, OwnOptions, fold_case};
use crate::sql::ast::Name;
use crate::sql::{Diagnostic, Span};

#[derive(Debug, Default)]
pub struct Pins {
    /// Each step's name, unless it is the outermost, with its node.
    pins: Vec<(Option<Name>, Text)>,
    pub span: Span,
}

impl Pins {
    /// Reads `pin = 'node'` or `pin = 'subquery AT node, …'`.
    pub fn read(options: &mut OwnOptions, catalog: &Catalog) -> Result<Self, Diagnostic> {
        let Some((text, span)) = options.text("pin")? else { return Ok(Self::default()) };
        let pin = |written: &str| {
            let name = |text: &str| Name::new(text.trim().trim_matches('"'), span);
            let (step, node) = match written.to_ascii_lowercase().rfind(" at ") {
                Some(at) => (Some(name(&written[..at])), name(&written[at + 4..])),
                None => (None, name(written)),
            };
            catalog.find_node(&node).map(|_| (step, fold_case(&node.text)))
        };
        Ok(Self { pins: text.split(',').map(pin).collect::<Result<_, _>>()?, span })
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
                let known: Vec<_> = known.map(|label| format!("`{}`", label.text)).collect();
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
