//! The option `path`, such as `doors/{door}/badge`.

use percent_encoding::percent_decode_str;
use transom_sdk::Schema;

use super::form::text_of;
use crate::format::columns;

pub struct Route(Vec<Segment>);

enum Segment {
    Fixed(String),
    Column(usize),
}

impl Route {
    pub fn parse(text: &str, schema: &Schema) -> Result<Self, String> {
        let text = text.trim_matches('/');
        if text.starts_with("v1/hooks/") || text.contains("://") {
            return Err("give only what follows /v1/hooks/, such as 'badge'".into());
        }
        let mut route = Self(Vec::new());
        for segment in text.split('/') {
            let name = segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
            route.0.push(match name.filter(|name| !name.contains('{')) {
                Some(name) => {
                    let (position, column) = columns::find(&schema.columns, name)?;
                    if column.path.is_some() {
                        return Err(format!("column `{name}` has a PATH too; keep one"));
                    } else if route.columns().contains(&position) {
                        return Err(format!("it has {{{name}}} twice"));
                    }
                    Segment::Column(position)
                }
                None if segment.contains(['{', '}']) => {
                    return Err("a {column} must be all that is between two slashes".into());
                }
                None if matches!(segment, "" | "." | "..") || segment.contains(['?', '#']) => {
                    return Err("expected a path with no query, such as 'doors/{door}'".into());
                }
                None => Segment::Fixed(decoded(segment)),
            });
        }
        Ok(route)
    }

    /// The positions of the columns that it fills, in its order.
    pub fn columns(&self) -> Vec<usize> {
        let column = |segment: &Segment| match segment {
            Segment::Fixed(_) => None,
            Segment::Column(position) => Some(*position),
        };
        self.0.iter().filter_map(column).collect()
    }

    /// The value of each of those columns, if `path` fits. It is percent-encoded.
    pub fn parts_of(&self, path: &str) -> Option<Vec<String>> {
        let (mut given, mut parts) = (path.trim_end_matches('/').split('/'), Vec::new());
        for segment in &self.0 {
            let text = decoded(given.next().filter(|text| !text.is_empty())?);
            match segment {
                Segment::Fixed(fixed) if *fixed == text => {}
                Segment::Fixed(_) => return None,
                Segment::Column(_) => parts.push(text),
            }
        }
        given.next().is_none().then_some(parts)
    }
}

fn decoded(segment: &str) -> String {
    text_of(percent_decode_str(segment).collect())
}
