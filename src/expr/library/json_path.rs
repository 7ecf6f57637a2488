//! JSON paths, in what PostgreSQL's and the usual JSONPath spellings have in common.

use std::ops::Range;

use serde_json::Value as Tree;
use transom_sdk::Value;

use super::argument::{Spelled, spelled_argument};
use super::index::{element, unwrapped};
use crate::expr::Comparison;
use crate::expr::limits::MAX_PATTERN_BYTES;
use crate::expr::outcome::{Outcome, fault, quoted};

/// A path. No step selects anything twice, so a result is never larger than its document.
pub struct Path(Vec<Step>);

enum Step {
    Member(String),
    Element(i64),
    Slice(Range<i64>),
    Children,
    /// Keeps what passes every test of any one list.
    Filter(Vec<Vec<Test>>),
}

/// `@.a > 1`, or with no comparison, whether `@.a` exists.
struct Test {
    path: Path,
    comparison: Option<(Comparison, Value)>,
}

spelled_argument!(Path);

impl Spelled<'_> for Path {
    fn parse(text: &str) -> Outcome<Self> {
        let mut parser = Parser { rest: text, is_in_test: false };
        let path = (text.len() <= MAX_PATTERN_BYTES && parser.eat("$")).then(|| parser.path());
        path.flatten().filter(|_| parser.rest.trim().is_empty()).ok_or_else(|| {
            fault(format!("bad JSON path {}, at {}", quoted(text), quoted(parser.rest)))
        })
    }
}

impl Path {
    /// What it selects, in the order of the document.
    pub fn select<'a>(&self, root: &'a Tree) -> Vec<&'a Tree> {
        let apply =
            |found: Vec<_>, step: &Step| found.iter().flat_map(|&j| step.apply(j)).collect();
        self.0.iter().fold(vec![root], apply)
    }
}

impl Step {
    fn apply<'a>(&self, json: &'a Tree) -> Vec<&'a Tree> {
        // As in PostgreSQL's lax mode, a key or a test on an array applies to its elements.
        let unwrapped = unwrapped(json).iter();
        match (self, json) {
            (Self::Member(key), _) => unwrapped.filter_map(|item| item.get(key)).collect(),
            (Self::Element(index), _) => element(json, *index).into_iter().collect(),
            (Self::Slice(range), Tree::Array(items)) => {
                let length = items.len() as i64;
                let place = |i: i64| (if i < 0 { length + i } else { i }).clamp(0, length) as usize;
                unwrapped.take(place(range.end)).skip(place(range.start)).collect()
            }
            (Self::Children, Tree::Array(_)) => unwrapped.collect(),
            (Self::Children, Tree::Object(members)) => members.values().collect(),
            (Self::Slice(_) | Self::Children, _) => Vec::new(),
            (Self::Filter(any), _) => unwrapped
                .filter(|item| any.iter().any(|all| all.iter().all(|test| test.passes(item))))
                .collect(),
        }
    }
}

impl Test {
    fn passes(&self, json: &Tree) -> bool {
        self.path.select(json).into_iter().any(|found| {
            let Some((how, wanted)) = &self.comparison else { return true };
            match (how, comparable(found)) {
                (Comparison::Eq, found) => found == *wanted,
                (Comparison::NotEq, found) => found != *wanted,
                (_, found) if found.type_of() != wanted.type_of() => false,
                (_, found) => how.apply(&found, wanted) == Some(true),
            }
        })
    }
}

fn comparable(json: &Tree) -> Value {
    json.as_f64().map_or_else(|| Value::untyped(json), Value::float)
}

struct Parser<'a> {
    rest: &'a str,
    /// Tests do not nest, which bounds the recursion.
    is_in_test: bool,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Option<()> {
        self.eat(token).then_some(())
    }

    fn word(&mut self, is_part: fn(char) -> bool) -> &'a str {
        let rest = self.rest.trim_start();
        let word;
        (word, self.rest) = rest.split_at(rest.find(|c| !is_part(c)).unwrap_or(rest.len()));
        word
    }

    fn string(&mut self) -> Option<String> {
        let quote = ["\"", "'"].into_iter().find(|quote| self.eat(quote))?;
        let text;
        (text, self.rest) = self.rest.split_once(quote)?;
        Some(text.to_owned())
    }

    fn integer(&mut self) -> Option<i64> {
        self.word(|c| c.is_ascii_digit() || c == '-').parse().ok()
    }

    fn path(&mut self) -> Option<Path> {
        let mut steps = Vec::new();
        loop {
            steps.push(if self.eat(".") {
                self.after_dot()?
            } else if self.eat("[") {
                let step = self.in_brackets()?;
                self.expect("]").map(|()| step)?
            } else if self.eat("?") {
                self.filter()?
            } else {
                return Some(Path(steps));
            });
        }
    }

    fn after_dot(&mut self) -> Option<Step> {
        if self.eat("*") {
            return Some(Step::Children);
        }
        let key = self.string().or_else(|| {
            let word = self.word(|c| c.is_alphanumeric() || c == '_' || c == '-');
            (!word.is_empty()).then(|| word.to_owned())
        });
        key.map(Step::Member)
    }

    fn in_brackets(&mut self) -> Option<Step> {
        if self.eat("*") {
            Some(Step::Children)
        } else if self.eat("?") {
            self.filter()
        } else if self.eat("last") {
            Some(Step::Element(-1))
        } else if let Some(key) = self.string() {
            Some(Step::Member(key))
        } else {
            match (self.integer(), self.eat(":")) {
                (start, true) => {
                    Some(Step::Slice(start.unwrap_or(0)..self.integer().unwrap_or(i64::MAX)))
                }
                (index, false) => index.map(Step::Element),
            }
        }
    }

    fn filter(&mut self) -> Option<Step> {
        if std::mem::replace(&mut self.is_in_test, true) {
            return None;
        }
        self.expect("(")?;
        let tests = self.separated("||", |parser| parser.separated("&&", Self::test))?;
        self.is_in_test = false;
        self.expect(")").map(|()| Step::Filter(tests))
    }

    fn separated<T>(&mut self, by: &str, item: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(by) {
            items.push(item(self)?);
        }
        Some(items)
    }

    fn test(&mut self) -> Option<Test> {
        use Comparison::*;
        let operators = [
            ("==", Eq),
            ("!=", NotEq),
            ("<>", NotEq),
            ("<=", LessOrEq),
            (">=", GreaterOrEq),
            ("<", Less),
            (">", Greater),
        ];
        self.expect("@")?;
        let path = self.path()?;
        let comparison = match operators.into_iter().find(|(symbol, _)| self.eat(symbol)) {
            Some((_, how)) => Some((how, self.literal()?)),
            None => None,
        };
        Some(Test { path, comparison })
    }

    fn literal(&mut self) -> Option<Value> {
        self.string().map(Value::from).or_else(|| {
            let word = self.word(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
            word.parse().ok().as_ref().map(comparable)
        })
    }
}
