//! Finding the column, or the parameter, that a name in some input means.

use transom_sdk::{Column, Field, Type};

/// A column of a table, or a field of a function or an event.
pub trait Slot {
    fn name(&self) -> &str;
    fn ty(&self) -> Type;
}

impl Slot for Column {
    fn name(&self) -> &str {
        &self.name
    }

    fn ty(&self) -> Type {
        self.ty
    }
}

impl Slot for Field {
    fn name(&self) -> &str {
        &self.name
    }

    fn ty(&self) -> Type {
        self.ty
    }
}

/// The slot called `name`, with its position. Case is ignored.
pub fn find<'a, S: Slot>(slots: &'a [S], name: &str) -> Result<(usize, &'a S), String> {
    let found = position(slots, name).map(|position| (position, &slots[position]));
    found.ok_or_else(|| super::unknown("column", name, slots.iter().map(S::name)))
}

/// As [`find`], where a name that is no slot's is no mistake.
pub fn position<S: Slot>(slots: &[S], name: &str) -> Option<usize> {
    let is_alike = |slot: &S| slot.name().to_lowercase() == name.to_lowercase();
    slots.iter().position(|slot| slot.name() == name).or_else(|| slots.iter().position(is_alike))
}
