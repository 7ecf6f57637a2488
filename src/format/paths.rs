//! Follows the `PATH`s of columns in a JSON object that is posted, loaded or replayed.
//!
//! Such an object is another system's message, or a row by its columns' names, as recordings have.
//! It is a row if each of its keys names a column.

use serde_json::{Map, Value as Json};
use transom_sdk::{Column, ColumnPath, nearest};

use super::columns;

type Object = Map<String, Json>;

/// `object` with each column's value under that column's name. One in which no `PATH` finds
/// anything is left as it is if it seems a row with a mistake, for the caller to report.
pub fn by_column_name(columns: &[Column], object: Object) -> Result<Object, String> {
    if columns.iter().all(|column| column.path.is_none()) {
        return Ok(object);
    }
    let position = |key: &str| columns::position(columns, key);
    let is_row = object.keys().all(|key| position(key).is_some());
    let mut paths: Vec<Option<ColumnPath>> = Vec::new();
    for column in columns {
        paths.push(match column.path.as_deref().map(str::parse).transpose() {
            Err(why) if !is_row => return Err(format!("column `{}`: {why}", column.name)),
            path => path.unwrap_or_default(),
        });
    }
    let starts: Vec<_> = paths.iter().map(|path| position(path.as_ref()?.first_key()?)).collect();
    let (message, mut row, mut has_found) = (Json::Object(object.clone()), Object::new(), false);

    for (place, path) in paths.iter().enumerate() {
        let is_named = object.keys().any(|key| position(key) == Some(place));
        // In a row, a column's name holds that column's value, wherever its own PATH leads.
        let is_overruled = is_row
            && starts[place] != Some(place)
            && (is_named || starts[place].is_some_and(|start| paths[start].is_some()));
        if let Some(value) =
            path.as_ref().filter(|_| !is_overruled).and_then(|it| it.find(&message))
        {
            row.insert(columns[place].name.to_string(), value.clone());
            has_found = true;
        }
    }
    let found: Vec<_> = columns.iter().map(|it| row.contains_key(it.name.as_str())).collect();
    for (key, value) in &object {
        let Some(place) = position(key) else { continue };
        let leads_elsewhere = !is_row && paths[place].is_some() && starts.contains(&Some(place));
        if !found[place] && !leads_elsewhere {
            row.insert(key.clone(), value.clone());
        }
    }

    let unfilled = || columns.iter().map(|it| &*it.name).filter(|name| !row.contains_key(*name));
    let is_misspelt = |key: &String| position(key).is_none() && nearest(key, unfilled()).is_some();
    let is_mistaken = !has_found && (row.is_empty() || object.keys().any(is_misspelt));
    Ok(if is_mistaken { object } else { row })
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use transom_sdk::Type;

    use super::*;

    fn read(declared: &[(&str, &str)], object: &Json) -> Json {
        let column = |&(name, path): &(&str, &str)| {
            let mut column = Column::new(name, Type::Json);
            column.path = (!path.is_empty()).then(|| path.into());
            column
        };
        let columns: Vec<_> = declared.iter().map(column).collect();
        by_column_name(&columns, object.as_object().unwrap().clone()).unwrap().into()
    }

    #[test]
    fn a_message_is_read_by_its_paths_and_its_other_keys_are_ignored() {
        let badges = [("card", ""), ("reader", "$.reader.name")];
        for (message, row) in [
            (json!({"card": 1, "reader": {"name": "a"}}), json!({"card": 1, "reader": "a"})),
            (json!({"v": 2, "reader": {"name": "a"}}), json!({"reader": "a"})),
            (json!({"card": 1, "reader": {}, "vendor": "x"}), json!({"card": 1})),
        ] {
            assert_eq!(read(&badges, &message), row);
        }
        let whole = read(&[("n", ""), ("raw", "$")], &json!({"n": 1}));
        assert_eq!(whole, json!({"n": 1, "raw": {"n": 1}}));
    }

    #[test]
    fn a_row_is_read_by_names_even_where_a_path_has_one_of_them() {
        let crossed = [("celsius", "$.t"), ("t", "$.time")];
        for row in [json!({"celsius": 21, "t": "noon"}), json!({"t": "noon"})] {
            assert_eq!(read(&crossed, &row), row);
        }
        let message = json!({"t": 21, "time": "noon"});
        assert_eq!(read(&crossed, &message), json!({"celsius": 21, "t": "noon"}));
    }

    #[test]
    fn a_row_with_a_mistake_is_left_to_be_refused() {
        for row in [json!({"crad": 1, "door": "a"}), json!({"nothing": 1})] {
            assert_eq!(read(&[("card", ""), ("door", "$.reader.name")], &row), row);
        }
    }
}
