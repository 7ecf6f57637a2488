use serde::{Deserialize, Serialize};

use crate::{Text, Type};

/// A table, stream or query result that a source fills or a sink empties.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Schema {
    /// The name, as it was declared.
    pub name: Text,
    /// The columns, in the order that rows hold their values.
    pub columns: Vec<Column>,
    /// Whether rows only ever arrive. A table's rows also leave.
    pub is_stream: bool,
}

impl Schema {
    /// A schema of these columns.
    pub fn new(name: impl Into<Text>, columns: Vec<Column>, is_stream: bool) -> Self {
        Self { name: name.into(), columns, is_stream }
    }
}

/// A column of a [`Schema`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Column {
    /// The name, as it was declared.
    pub name: Text,
    /// The type of its values.
    pub ty: Type,
    /// Where in a payload the value is: the text of `PATH '…'`.
    pub path: Option<Text>,
    /// Whether it is part of the primary key.
    pub is_key: bool,
    /// Whether it was declared `NOT NULL`.
    pub not_null: bool,
}

impl Column {
    /// A nullable column that is read by its name.
    pub fn new(name: impl Into<Text>, ty: Type) -> Self {
        Self { name: name.into(), ty, path: None, is_key: false, not_null: false }
    }
}

/// A `SERVICE INTERFACE`: what a kind of device can do.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Interface {
    /// The name, as it was declared.
    pub name: Text,
    /// Its functions and actions.
    pub functions: Vec<Function>,
    /// What its devices report unasked.
    pub events: Vec<Event>,
}

impl Interface {
    /// An interface of these members.
    pub fn new(name: impl Into<Text>, functions: Vec<Function>, events: Vec<Event>) -> Self {
        Self { name: name.into(), functions, events }
    }
}

/// A `FUNCTION` or an `ACTION` of an [`Interface`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Function {
    /// The name, as it was declared.
    pub name: Text,
    /// Its parameters.
    pub inputs: Vec<Field>,
    /// The columns of its answer.
    pub outputs: Vec<Field>,
    /// Whether it changes the world, and so must never be repeated by an adapter.
    pub is_action: bool,
}

impl Function {
    /// A function, or an action if `is_action`.
    pub fn new(
        name: impl Into<Text>,
        inputs: Vec<Field>,
        outputs: Vec<Field>,
        is_action: bool,
    ) -> Self {
        Self { name: name.into(), inputs, outputs, is_action }
    }
}

/// An `EVENT` of an [`Interface`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// The name, as it was declared.
    pub name: Text,
    /// What each occurrence carries.
    pub fields: Vec<Field>,
}

impl Event {
    /// An event with these fields.
    pub fn new(name: impl Into<Text>, fields: Vec<Field>) -> Self {
        Self { name: name.into(), fields }
    }
}

/// A named, typed part of a [`Function`] or an [`Event`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Field {
    /// The name, as it was declared.
    pub name: Text,
    /// The type of its values.
    pub ty: Type,
}

impl Field {
    /// A field of this type.
    pub fn new(name: impl Into<Text>, ty: Type) -> Self {
        Self { name: name.into(), ty }
    }
}
