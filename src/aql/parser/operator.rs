//! What stands between each operator's brackets, and in a source's window.

use transom_sdk::{Interval, Value};

use super::phrase::{Phrase, Setting, expected, expr, quotable, reference, references};
use crate::aql::Checked;
use crate::aql::lexer::Token;
use crate::aql::syntax::{Call, Element, Extent, MAX_STREAMS, Operator, Window};
use crate::sql::ast::{Expr, ExprKind, Name};
use crate::sql::{self, Diagnostic, MIN_RECURRENCE};

pub const BUILT_IN: [&str; 9] =
    ["Filter", "Map", "Aggregate", "Join", "Union", "Merge", "Split", "Window", "Call"];

const PREDICATE: &[&str] = &["expression", "predicate"];

pub fn is_built_in(name: &Name) -> bool {
    BUILT_IN.iter().any(|known| name.is(known))
}

pub fn operator(name: &Name, inside: &Phrase) -> Checked<Operator> {
    let mut args = Arguments { left: inside.items(), operator: name, asked: Vec::new() };
    let operator = match &*name.key() {
        "filter" => {
            let partition = args.references(&["partition"])?;
            let missing = || Diagnostic::error(name.span, "a Filter needs a predicate");
            Operator::Filter { predicate: args.predicate()?.ok_or_else(missing)?, partition }
        }
        "map" => {
            let partition = args.references(&["partition"])?;
            let keeps_all = args.left.extract_if(.., |item| item.is("*")).count() > 0;
            let elements =
                if keeps_all && args.left.is_empty() { Vec::new() } else { args.elements()? };
            Operator::Map { keeps_all, elements, partition }
        }
        "aggregate" => {
            let (window, group) = (args.window("window")?.flatten(), args.references(&["group"])?);
            Operator::Aggregate { elements: args.elements()?, group, window }
        }
        "join" => {
            let both = args.window("window")?.flatten();
            let windows = [args.window("window1")?, args.window("window2")?];
            let windows = Box::new(windows.map(|own| own.unwrap_or_else(|| both.clone())));
            Operator::Join { predicate: args.predicate()?, windows }
        }
        "union" => Operator::Union,
        "merge" => Operator::Merge { partition: args.references(&["partition"])? },
        "split" => Operator::Split(args.outputs()?),
        "window" => return window(inside).map(Operator::Window),
        "call" => Operator::Call(Box::new(args.call()?)),
        // A misspelt operator is better named than its arguments are refused.
        _ if !args.left.is_empty() => {
            let message = format!("`{}` is not an operator that takes arguments", name.text);
            return Err(Diagnostic::error(name.span, message).suggesting(&name.text, BUILT_IN));
        }
        _ => Operator::Abstract,
    };
    args.finish().map(|()| operator)
}

/// The arguments of an operator, from which it takes those that it knows.
struct Arguments<'n, 'a> {
    left: Vec<Phrase<'a>>,
    operator: &'n Name,
    asked: Vec<&'static str>,
}

impl<'a> Arguments<'_, 'a> {
    /// The value that `read` finds in one of the arguments.
    fn take(
        &mut self,
        read: impl Fn(&Phrase<'a>) -> Option<Phrase<'a>>,
    ) -> Checked<Option<Phrase<'a>>> {
        let found: Vec<_> = self.left.extract_if(.., |item| read(item).is_some()).collect();
        match found.get(1) {
            Some(second) => Err(second.error("this is given twice")),
            None => Ok(found.first().and_then(read)),
        }
    }

    fn setting(&mut self, keys: &[&'static str]) -> Checked<Option<Phrase<'a>>> {
        self.asked.extend(keys);
        self.take(|item| value_of(item, keys))
    }

    fn references(&mut self, keys: &[&'static str]) -> Checked<Vec<Expr>> {
        self.setting(keys)?.map_or(Ok(Vec::new()), |list| references(&list))
    }

    /// `key = window` or `key(window)`, if it is given. `propagated_window` needs no key.
    fn window(&mut self, key: &'static str) -> Checked<Option<Option<Window>>> {
        self.asked.push(key);
        let found = self.take(|item| match &item.tokens[..] {
            _ if is_propagated(item) => Some(item.clone()),
            [first, open, ..] if first.is(key) && open.is("(") => {
                item.part(&item.tokens[1..]).inside()
            }
            _ => value_of(item, &[key]),
        });
        found?.map(|written| own_window(&written)).transpose()
    }

    /// The predicate under its key, or else the first argument that is left.
    fn predicate(&mut self) -> Checked<Option<Expr>> {
        let keyed = self.setting(PREDICATE)?;
        let written = keyed.or_else(|| (!self.left.is_empty()).then(|| self.left.remove(0)));
        written.map(|written| quotable(&written)).transpose()
    }

    /// All the arguments that are left, of which there must be one.
    fn elements(&mut self) -> Checked<Vec<Element>> {
        if self.left.is_empty() {
            let message = format!("`{}` needs something to compute", self.operator.text);
            return Err(Diagnostic::error(self.operator.span, message));
        }
        std::mem::take(&mut self.left).iter().map(element).collect()
    }

    fn outputs(&mut self) -> Checked<Vec<(usize, Expr)>> {
        let mut outputs = Vec::<(usize, Expr)>::new();
        for (position, item) in std::mem::take(&mut self.left).into_iter().enumerate() {
            let setting = item.setting().filter(|it| PREDICATE.iter().any(|key| it.key.is(key)));
            let number = setting.as_ref().and_then(|it| it.number).unwrap_or(position + 1);
            if !(1..=MAX_STREAMS).contains(&number) {
                return Err(item.error(format!("outputs are numbered from 1 to {MAX_STREAMS}")));
            }
            if outputs.iter().any(|(earlier, _)| *earlier == number) {
                return Err(item.error(format!("output #{number} has a predicate already")));
            }
            outputs.push((number, quotable(&setting.map_or(item, |setting| setting.value))?));
        }
        Ok(outputs)
    }

    fn call(&mut self) -> Checked<Call> {
        let best = self.setting(&["best"])?.map(|best| quotable(&best)).transpose()?;
        let form = |span| {
            Diagnostic::error(span, "expected a virtual table and one of its functions")
                .with_help("write it like Call(camera.shoot(room))")
        };
        if self.left.is_empty() {
            return Err(form(self.operator.span));
        }
        let target = self.left.remove(0).unquoted()?;
        let [table, dot, function, args @ ..] = &target.tokens[..] else {
            return Err(form(target.span));
        };
        match (table.name(), function.name(), target.part(args).inside()) {
            (Some(table), Some(function), Some(args)) if dot.is(".") => {
                let args = args.items().iter().map(expr).collect::<Checked<_>>()?;
                Ok(Call { table, function, args, predicate: self.predicate()?, best })
            }
            _ => Err(form(target.span)),
        }
    }

    fn finish(self) -> Checked<()> {
        let Some(extra) = self.left.first() else { return Ok(()) };
        let error = extra.error(format!("`{}` has no use for this argument", self.operator.text));
        let key = extra.tokens.first().map_or("", |first| first.text);
        Err(error.suggesting(key, self.asked))
    }
}

fn value_of<'a>(item: &Phrase<'a>, keys: &[&str]) -> Option<Phrase<'a>> {
    item.setting().filter(|it| keys.iter().any(|key| it.key.is(key))).map(|it| it.value)
}

/// `name = expression`, or with or without `function.n =` before it, `expression [AS name]` or
/// `("expression", "type", "name")`.
fn element(item: &Phrase) -> Checked<Element> {
    let written = match item.setting() {
        Some(Setting { key, value, .. }) if key.is("function") || key.is("expression") => value,
        Some(Setting { key, number: None, value }) => {
            return Ok(Element { expr: expr(&value)?, name: Some(key) });
        }
        Some(Setting { key, .. }) => {
            return Err(Diagnostic::error(key.span, "expected `function` or `expression`"));
        }
        None => item.clone(),
    };
    let parts = written.inside().map(|inside| inside.items()).unwrap_or_default();
    if let [value, ty, name @ ..] = &parts[..] {
        return typed_element(value, ty, name);
    }
    let written = written.unquoted()?;
    Ok(match &written.tokens[..] {
        [value @ .., word, name] if word.is("AS") && name.name().is_some() => {
            Element { expr: expr(&written.part(value))?, name: name.name() }
        }
        _ => Element { expr: expr(&written)?, name: None },
    })
}

fn typed_element(value: &Phrase, ty: &Phrase, rest: &[Phrase]) -> Checked<Element> {
    let text = |phrase: &Phrase| {
        let words: Vec<_> = phrase.tokens.iter().map(|token| token.value()).collect();
        words.join(" ")
    };
    let name = match rest {
        [] => None,
        [name] if !text(name).is_empty() => Some(Name::new(text(name), name.span)),
        [.., last] => return Err(last.error("expected an expression, a type and a name")),
    };
    let cast = sql::parse_expr(&format!("NULL::{}", text(ty)));
    let Ok(Expr { kind: ExprKind::Cast(_, cast), .. }) = cast else {
        return Err(ty.error("expected a type, such as `double`, `integer` or `text`"));
    };
    let kind = ExprKind::Cast(Box::new(quotable(value)?), cast);
    Ok(Element { expr: Expr { kind, span: value.span.to(ty.span) }, name })
}

const WORDS: [&str; 6] = ["size", "rows", "range", "slide", "partition", "on"];
const PROPAGATED: &str = "propagated_window";

fn is_word(token: &Token) -> bool {
    WORDS.iter().any(|word| token.is(word))
}

/// An operator's own window, or `None` if it asks for the one that reaches it.
fn own_window(phrase: &Phrase) -> Checked<Option<Window>> {
    let phrase = phrase.unquoted()?;
    let phrase = phrase.inside().unwrap_or(phrase);
    if is_propagated(&phrase) { Ok(None) } else { window(&phrase).map(Some) }
}

fn is_propagated(phrase: &Phrase) -> bool {
    phrase.is(PROPAGATED)
}

/// `[Rows 10]`, `"size 10"` and `(size = '10')` are one list of words and amounts.
pub fn window(phrase: &Phrase) -> Checked<Window> {
    let (mut size, mut slide, mut on, mut partition) = (None, None, None, None);
    for (word, value) in clauses(phrase)? {
        let is_repeated = match word {
            "slide" => slide.replace((amount(&value)?, value.span)).is_some(),
            "on" => on.replace(reference(&value)?).is_some(),
            "partition" => {
                let keys = value.items().iter().map(reference).collect::<Checked<Vec<_>>>()?;
                partition.replace(keys).is_some()
            }
            _ => size.replace((word, amount(&value)?)).is_some(),
        };
        if is_repeated {
            return Err(value.error(format!("`{word}` says again what this window has already")));
        }
    }
    let (word, size) = size.ok_or_else(|| {
        phrase.error("this window has no size").with_help("write `size 10` or `size 5min`")
    })?;
    let (slide, slide_span) = slide.unzip();
    let is_time = |amount: &Value| matches!(amount, Value::Interval(_));
    let extent = match (word, size, slide, on) {
        (_, size, Some(slide), _) if is_time(&size) != is_time(&slide) => {
            let message = "the size and the slide must both be times, or both be numbers";
            return Err(Diagnostic::error(slide_span.unwrap_or(phrase.span), message));
        }
        ("size" | "range", size, slide, Some(on)) => Extent::Value { size, slide, on },
        ("size" | "range", Value::Interval(size), slide, None) => {
            let slide = if let Some(Value::Interval(slide)) = slide { Some(slide) } else { None };
            slide.map_or(Ok(()), |slide| check_recurrence(slide, phrase.span))?;
            Extent::Time { size, slide }
        }
        ("size" | "rows", Value::Integer(size), None, None) => {
            Extent::Count { size: size.unsigned_abs(), slide: None }
        }
        ("size" | "rows", Value::Integer(size), Some(Value::Integer(slide)), None) => {
            Extent::Count { size: size.unsigned_abs(), slide: Some(slide.unsigned_abs()) }
        }
        _ => {
            return Err(phrase.error("this window is of no known kind").with_help(
                "count whole items with `rows 10`, or write `range 5min` or `range 100 on element`",
            ));
        }
    };
    Ok(Window { extent, partition: partition.unwrap_or_default(), span: phrase.span })
}

/// Refuses a slide that is shorter than SQL's may be.
pub fn check_recurrence(slide: Interval, span: crate::sql::Span) -> Checked<()> {
    if slide.to_duration() >= MIN_RECURRENCE {
        return Ok(());
    }
    Err(Diagnostic::error(
        span,
        format!("this is too often: the limit is every {MIN_RECURRENCE:?}"),
    ))
}

/// Each of [`WORDS`] with what follows it. What comes before the first is the size.
fn clauses<'a>(phrase: &Phrase<'a>) -> Checked<Vec<(&'static str, Phrase<'a>)>> {
    let mut tokens = Vec::new();
    for token in &phrase.tokens {
        tokens.extend(token.unquoted()?);
    }
    tokens.retain(|token| !["=", "(", ")"].iter().any(|sign| token.is(sign)));
    let (mut clauses, mut rest) = (Vec::new(), &tokens[..]);
    while let [first, after @ ..] = rest {
        let word = WORDS.into_iter().find(|word| first.is(word));
        if word.is_none() && first.name().is_some() {
            let error = expected(
                "`size`, `rows`, `range`, `slide`, `partition` or `on`",
                Some(first),
                first.span,
            );
            return Err(error.suggesting(first.text, WORDS));
        }
        let value = match after {
            [by, keys @ ..] if word == Some("partition") && by.is("by") => keys,
            _ if word.is_some() => after,
            _ => rest,
        };
        // An element may be called `size`, so a value's first token is never one of the words.
        let length = value.iter().skip(1).position(is_word).map_or(value.len(), |at| at + 1);
        let (value, more) = value.split_at(length);
        let value = value.split_last().filter(|(last, _)| last.is(",")).map_or(value, |it| it.1);
        if value.is_empty() {
            return Err(Diagnostic::error(first.span, format!("`{}` needs a value", first.text)));
        }
        clauses.push((word.unwrap_or("size"), phrase.part(value)));
        rest = more;
    }
    Ok(clauses)
}

/// A number or a length of time, above zero.
fn amount(phrase: &Phrase) -> Checked<Value> {
    let touches = |pair: &[Token]| pair[0].span.end == pair[1].span.start;
    let mut text = String::new();
    for (index, token) in phrase.tokens.iter().enumerate() {
        text += if index == 0 || touches(&phrase.tokens[index - 1..]) { "" } else { " " };
        text += token.text;
    }
    let amount = match (text.parse::<i64>(), text.parse::<f64>()) {
        (Ok(count), _) => (count > 0).then_some(Value::Integer(count)),
        (_, Ok(number)) => (number > 0.0 && number.is_finite()).then(|| Value::float(number)),
        _ => (text.parse::<Interval>().ok())
            .filter(|it| it.months >= 0 && it.days >= 0 && it.nanos >= 0 && it.nominal_nanos() > 0)
            .map(Value::Interval),
    };
    amount.ok_or_else(|| {
        let error = phrase.error("expected a number or a time above zero, such as `10` or `5min`");
        let stray = phrase.tokens.iter().skip(1).rfind(|token| token.name().is_some());
        error.suggesting(stray.map_or("", |token| token.text), WORDS)
    })
}
