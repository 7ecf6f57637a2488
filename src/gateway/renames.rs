//! What the rules say was renamed, for rows that were made before an edit and are still under way.

use transom_sdk::{Schema, Text};

use crate::catalog::{Catalog, Key, fold_case};
use crate::engine::Renames;
use crate::sql::ast::ObjectKind;

/// What an object was called, in lower case, unless another now has that name.
pub fn former_name(catalog: &Catalog, kind: ObjectKind, name: &str) -> Option<Text> {
    let former = catalog.get(&Key::new(kind, name))?.former.name.clone()?;
    catalog.get(&Key::new(kind, &former)).is_none().then_some(former)
}

/// What was renamed on the way from `old` to `new`, which is in the catalog.
pub fn renames(catalog: &Catalog, old: &Schema, new: &Schema) -> Renames {
    let Some(entry) = catalog.get(&Key::relation(&new.name)) else { return Renames::default() };
    let had = |name: &Text| old.columns.iter().any(|column| fold_case(&column.name) == *name);
    let columns = entry.former.columns.iter().filter(|(from, to)| had(from) && !had(to));
    let relation = former_name(catalog, entry.kind, &new.name);
    Renames {
        relation: relation.filter(|former| *former == fold_case(&old.name)),
        columns: columns.cloned().collect(),
    }
}

/// Where each column of `new` is in `old`.
pub fn places(old: &Schema, new: &Schema, renames: &Renames) -> Vec<Option<usize>> {
    let names: Vec<_> = old.columns.iter().map(|column| renames.column(&column.name)).collect();
    let wanted = new.columns.iter().map(|column| fold_case(&column.name));
    wanted.map(|wanted| names.iter().position(|name| *name == wanted)).collect()
}
