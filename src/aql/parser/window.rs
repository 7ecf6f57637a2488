//! Windows. `[Rows 10]`, `"size 10"` and `(size = '10')` are one list of words and amounts.

use transom_sdk::{Interval, Value};

use super::expr::reference;
use super::phrase::{Phrase, expected};
use crate::aql::Checked;
use crate::aql::lexer::Token;
use crate::aql::syntax::{Extent, Window};
use crate::sql::{Diagnostic, MIN_RECURRENCE};

const WORDS: [&str; 6] = ["size", "rows", "range", "slide", "partition", "on"];
const PROPAGATED: &str = "propagated_window";

fn is_word(token: &Token) -> bool {
    WORDS.iter().any(|word| token.is(word))
}

/// An operator's own window, or `None` if it asks for the one that reaches it.
pub fn own_window(phrase: &Phrase) -> Checked<Option<Window>> {
    let phrase = phrase.unquoted()?;
    let phrase = phrase.inside().unwrap_or(phrase);
    if is_propagated(&phrase) { Ok(None) } else { window(&phrase).map(Some) }
}

pub fn is_propagated(phrase: &Phrase) -> bool {
    phrase.is(PROPAGATED)
}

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
