//! JSON paths, in what PostgreSQL's and the usual JSONPath spellings have in common.

use std::cmp::Ordering;
use std::mem::discriminant;
use std::ops::Range;
use std::slice;
use std::str::FromStr;

use serde_json::Value as Tree;

use crate::{Error, Json, Text, excerpt};

/// A path such as `$.rooms[*] ? (@.t > 20).name`, which selects as in PostgreSQL's lax mode.
///
/// No step selects anything twice, so a result is never larger than its document.
#[derive(Debug, Clone, PartialEq)]
pub struct JsonPath(Vec<Selector>);

#[derive(Debug, Clone, PartialEq)]
enum Selector {
    Member(Text),
    Members,
    /// Counted from the end if negative.
    Element(i64),
    Slice(Range<i64>),
    /// Keeps what passes every test of any one list.
    Filter(Vec<Vec<Test>>),
}

/// `@.a > 1`, or with no comparison, whether `@.a` exists.
#[derive(Debug, Clone, PartialEq)]
struct Test {
    path: JsonPath,
    /// The orders that pass, and the value to compare with.
    comparison: Option<(&'static [Ordering], Json)>,
}

const NOT_EQUAL: &[Ordering] = &[Ordering::Less, Ordering::Greater];
const COMPARISONS: [(&str, &[Ordering]); 7] = [
    ("==", &[Ordering::Equal]),
    ("!=", NOT_EQUAL),
    ("<>", NOT_EQUAL),
    ("<=", &[Ordering::Less, Ordering::Equal]),
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("<", &[Ordering::Less]),
    (">", &[Ordering::Greater]),
];

impl FromStr for JsonPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Parser::parse(text, |c| c.is_alphanumeric() || c == '_' || c == '-')
    }
}

impl JsonPath {
    /// What it selects, in the order of the document.
    pub fn select<'a>(&self, root: &'a Tree) -> Vec<&'a Tree> {
        self.0.iter().fold(vec![root], |found, selector| {
            found.into_iter().flat_map(|json| selector.apply(json)).collect()
        })
    }
}

/// An array's elements, or anything else as an array of one.
fn elements(json: &Tree) -> &[Tree] {
    json.as_array().map_or(slice::from_ref(json), Vec::as_slice)
}

impl Selector {
    fn apply<'a>(&self, json: &'a Tree) -> Vec<&'a Tree> {
        let items = elements(json).iter();
        let length = items.len() as i64;
        let from_start = |index: i64| if index < 0 { length + index } else { index };
        match self {
            Self::Member(key) => items.filter_map(|item| item.get(key.as_str())).collect(),
            Self::Members => items.filter_map(Tree::as_object).flat_map(|it| it.values()).collect(),
            Self::Element(index) => {
                let index = usize::try_from(from_start(*index)).ok();
                index.and_then(|index| elements(json).get(index)).into_iter().collect()
            }
            Self::Slice(range) => {
                let place = |index| from_start(index).clamp(0, length) as usize;
                items.take(place(range.end)).skip(place(range.start)).collect()
            }
            Self::Filter(any) => items
                .filter(|item| any.iter().any(|all| all.iter().all(|test| test.passes(item))))
                .collect(),
        }
    }
}

impl Test {
    fn passes(&self, json: &Tree) -> bool {
        let found = self.path.select(json);
        let Some((orders, wanted)) = &self.comparison else { return !found.is_empty() };
        found.into_iter().flat_map(elements).any(|found| {
            if discriminant(found) == discriminant(&**wanted) {
                orders.contains(&Json::from(found.clone()).cmp(wanted))
            } else {
                // Values of two kinds are neither equal nor unequal, but `null` differs from all.
                *orders == NOT_EQUAL && (found.is_null() || wanted.is_null())
            }
        })
    }
}

/// A path to one place in a message: `$.a["b c"][0]`.
#[derive(Debug, Clone, PartialEq)]
pub struct Path(pub(crate) Vec<Step>);

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Step {
    /// The key that is spelt like this or, failing that, differs only in case.
    Name(Text),
    Key(Text),
    Index(usize),
}

impl Path {
    pub(crate) const WHOLE: Self = Self(Vec::new());

    /// Where a column with no `PATH` is.
    pub(crate) fn of_name(name: &Text) -> Self {
        Self(vec![Step::Name(name.clone())])
    }

    /// Whether it is `$`.
    pub(crate) fn is_whole(&self) -> bool {
        self.0.is_empty()
    }

    /// The key of the message that it starts with, unless it is `$` or starts with a position.
    pub fn first_key(&self) -> Option<&str> {
        match self.0.first()? {
            Step::Name(key) | Step::Key(key) => Some(key),
            Step::Index(_) => None,
        }
    }

    /// What is at this place in `message`.
    pub fn find<'a>(&self, message: &'a Tree) -> Option<&'a Tree> {
        self.0.iter().try_fold(message, |json, step| match step {
            Step::Name(key) | Step::Key(key) => json.get(key.as_str()),
            Step::Index(index) => json.get(index),
        })
    }
}

impl FromStr for Path {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        // With no tests to tell them from, keys such as `temp(C)` need no quotes.
        let path = Parser::parse(text, |c| !c.is_whitespace() && !".[]*\"'".contains(c))?;
        let step = |selector| match selector {
            Selector::Member(key) => Some(Step::Key(key)),
            Selector::Element(index) => index.try_into().ok().map(Step::Index),
            _ => None,
        };
        path.0.into_iter().map(step).collect::<Option<_>>().map(Self).ok_or_else(|| {
            Error::new(format!(r#"the path '{text}' may have only .key, ["any key"] and [0]"#))
        })
    }
}

struct Parser<'a> {
    rest: &'a str,
    /// Whether a character can be part of a key that has no quotes.
    is_in_key: fn(char) -> bool,
    /// Tests do not nest, which bounds the recursion.
    is_in_test: bool,
}

impl<'a> Parser<'a> {
    fn parse(text: &'a str, is_in_key: fn(char) -> bool) -> Result<JsonPath, Error> {
        let mut parser = Self { rest: text, is_in_key, is_in_test: false };
        let shown = excerpt(text);
        if !parser.eat("$") {
            return Err(Error::new(format!("a path starts with `$`, as in '$.{shown}'")));
        }
        parser.path().filter(|_| parser.rest.trim().is_empty()).ok_or_else(|| {
            Error::new(format!("bad JSON path '{shown}', at '{}'", excerpt(parser.rest)))
        })
    }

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

    /// A string of JSON, or any text in single quotes.
    fn string(&mut self) -> Option<String> {
        let rest = self.rest.trim_start();
        if let Some(quoted) = rest.strip_prefix('\'') {
            // A key may have an apostrophe, so the closing quote is one that nothing follows in it.
            let is_last =
                |&(at, _): &(usize, _)| !quoted[at + 1..].starts_with(char::is_alphanumeric);
            let (end, _) = quoted.match_indices('\'').find(is_last)?;
            self.rest = &quoted[end + 1..];
            return Some(quoted[..end].to_owned());
        }
        let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
        let text = rest.starts_with('"').then(|| strings.next())??.ok()?;
        self.rest = rest.get(strings.byte_offset()..)?;
        Some(text)
    }

    fn integer(&mut self) -> Option<i64> {
        self.word(|c| c.is_ascii_digit() || c == '-').parse().ok()
    }

    fn path(&mut self) -> Option<JsonPath> {
        let mut selectors = Vec::new();
        loop {
            selectors.push(if self.eat(".") {
                self.after_dot()?
            } else if self.eat("[") {
                let selector = self.in_brackets()?;
                self.expect("]").map(|()| selector)?
            } else if self.eat("?") {
                self.filter()?
            } else {
                return Some(JsonPath(selectors));
            });
        }
    }

    fn after_dot(&mut self) -> Option<Selector> {
        if self.eat("*") {
            return Some(Selector::Members);
        }
        let key = self.string().or_else(|| {
            let word = self.word(self.is_in_key);
            (!word.is_empty()).then(|| word.to_owned())
        });
        key.map(|key| Selector::Member(key.into()))
    }

    fn in_brackets(&mut self) -> Option<Selector> {
        if self.eat("*") {
            Some(Selector::Slice(0..i64::MAX))
        } else if self.eat("?") {
            self.filter()
        } else if self.eat("last") {
            Some(Selector::Element(-1))
        } else if let Some(key) = self.string() {
            Some(Selector::Member(key.into()))
        } else {
            match (self.integer(), self.eat(":")) {
                (start, true) => {
                    Some(Selector::Slice(start.unwrap_or(0)..self.integer().unwrap_or(i64::MAX)))
                }
                (index, false) => index.map(Selector::Element),
            }
        }
    }

    fn filter(&mut self) -> Option<Selector> {
        if std::mem::replace(&mut self.is_in_test, true) {
            return None;
        }
        self.expect("(")?;
        let tests = self.separated("||", |parser| parser.separated("&&", Self::test))?;
        self.is_in_test = false;
        self.expect(")").map(|()| Selector::Filter(tests))
    }

    fn separated<T>(&mut self, by: &str, item: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(by) {
            items.push(item(self)?);
        }
        Some(items)
    }

    fn test(&mut self) -> Option<Test> {
        self.expect("@")?;
        let path = self.path()?;
        let comparison = match COMPARISONS.into_iter().find(|(symbol, _)| self.eat(symbol)) {
            Some((_, orders)) => Some((orders, self.literal()?.into())),
            None => None,
        };
        Some(Test { path, comparison })
    }

    fn literal(&mut self) -> Option<Tree> {
        self.string()
            .map(Tree::from)
            .or_else(|| self.word(|c| c.is_ascii_alphanumeric() || "+-.".contains(c)).parse().ok())
    }
}
