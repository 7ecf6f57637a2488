use std::fmt::{self, Display, Formatter, from_fn};

use super::{clause, duration, joined, list_clause, when};
use crate::sql::ast::{Match, Pattern, Skip};

impl Display for Match {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} MATCH_RECOGNIZE (", self.input)?;
        list_clause(f, "PARTITION BY", &self.partition_by)?;
        list_clause(f, "ORDER BY", &self.order_by)?;
        let measures = self.measures.iter().map(|(expr, name)| format!("{expr} AS {name}"));
        list_clause(f, "MEASURES", &Vec::from_iter(measures))?;
        f.write_str(when(self.shows_timeouts, " SHOW TIMEOUTS"))?;
        match &self.skip {
            Skip::PastLastRow => Ok(()),
            Skip::ToNextRow => f.write_str(" AFTER MATCH SKIP TO NEXT ROW"),
            Skip::ToFirst(variable) => write!(f, " AFTER MATCH SKIP TO FIRST {variable}"),
            Skip::ToLast(variable) => write!(f, " AFTER MATCH SKIP TO LAST {variable}"),
        }?;
        write!(f, " PATTERN ({})", self.pattern)?;
        clause(f, "WITHIN", self.within.map(duration))?;
        let definitions = self.definitions.iter().map(|(name, expr)| format!("{name} AS {expr}"));
        list_clause(f, "DEFINE", &Vec::from_iter(definitions))?;
        f.write_str(" )")
    }
}

impl Display for Pattern {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let parts = |all: &[Self], separator, f: &mut Formatter<'_>| {
            joined(all.iter().map(|part| inside(part, self)), separator).fmt(f)
        };
        match self {
            Self::Variable(name) if name.is("PERMUTE") => write!(f, "\"{}\"", name.text),
            Self::Variable(name) => name.fmt(f),
            Self::Sequence(all) => parts(all, " ", f),
            Self::Alternatives(all) => parts(all, " | ", f),
            Self::Repeat { body, min, max, is_reluctant } => {
                inside(body, self).fmt(f)?;
                match (min, max) {
                    (0, None) => f.write_str("*"),
                    (1, None) => f.write_str("+"),
                    (0, Some(1)) => f.write_str("?"),
                    (_, None) => write!(f, "{{{min},}}"),
                    (_, Some(max)) if min == max => write!(f, "{{{min}}}"),
                    (_, Some(max)) => write!(f, "{{{min},{max}}}"),
                }?;
                f.write_str(when(*is_reluctant, "?"))
            }
        }
    }
}

/// `part` of `whole`, in parentheses unless it holds together more tightly.
fn inside(part: &Pattern, whole: &Pattern) -> impl Display {
    let tightness = |pattern: &Pattern| match pattern {
        Pattern::Alternatives(_) => 0,
        Pattern::Sequence(_) => 1,
        Pattern::Repeat { .. } => 2,
        Pattern::Variable(_) => 3,
    };
    let is_bare = tightness(part) > tightness(whole);
    from_fn(move |f| if is_bare { part.fmt(f) } else { write!(f, "({part})") })
}
