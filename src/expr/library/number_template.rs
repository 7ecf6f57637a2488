//! PostgreSQL's templates for writing numbers, such as `FM9,990.00`.

use super::argument::{Spelled, spelled_argument};
use crate::expr::limits::MAX_PATTERN_BYTES;
use crate::expr::outcome::{Outcome, fault, quoted};

/// `9` is a digit or a space, `0` always a digit, `,` a separator and `.` the point.
pub struct NumberTemplate<'a> {
    /// No `FM`, which drops spaces and the trailing zeros under a `9`.
    is_padded: bool,
    /// A leading `S`.
    shows_plus: bool,
    whole: &'a str,
    fraction: Option<&'a str>,
}

spelled_argument!(NumberTemplate<'a>);

impl<'a> Spelled<'a> for NumberTemplate<'a> {
    fn parse(text: &'a str) -> Outcome<Self> {
        let unpadded = text.strip_prefix("FM").or_else(|| text.strip_prefix("fm"));
        let signed = unpadded.unwrap_or(text).strip_prefix(['S', 's']);
        let digits = signed.or(unpadded).unwrap_or(text);
        let (whole, fraction) = match digits.split_once(['.', 'D', 'd']) {
            Some((whole, fraction)) => (whole, Some(fraction).filter(|places| !places.is_empty())),
            None => (digits, None),
        };
        let is_valid = text.len() <= MAX_PATTERN_BYTES
            && whole.chars().all(|c| "09,Gg".contains(c))
            && fraction.unwrap_or_default().chars().all(|c| "09".contains(c));
        if !is_valid {
            return Err(fault(format!("{} is not a template such as 'FM9,990.00'", quoted(text))));
        }
        Ok(Self { is_padded: unpadded.is_none(), shows_plus: signed.is_some(), whole, fraction })
    }
}

impl NumberTemplate<'_> {
    /// The number of decimal places.
    pub fn places(&self) -> usize {
        self.fraction.map_or(0, str::len)
    }

    /// Lays out a number in plain decimal that has no more places than the template.
    pub fn write(&self, number: &str) -> String {
        let size = number.trim_start_matches('-');
        let sign = match size != number && size != "0" {
            true => "-",
            false if self.shows_plus => "+",
            false => "",
        };
        let (whole, fraction) = size.split_once('.').unwrap_or((size, ""));
        let digits = match self.write_whole(whole) {
            Some(whole) => whole + &self.write_fraction(fraction),
            None => self.too_narrow(),
        };
        // Zero keeps one digit.
        let digits = if digits == "." { "0.".to_owned() } else { digits };
        let width = 1 + self.whole.len() + self.fraction.map_or(0, |places| 1 + places.len());
        let text = [sign, &digits].concat();
        if self.is_padded { format!("{text:>width$}") } else { text }
    }

    /// `None` if there are too many digits.
    fn write_whole(&self, digits: &str) -> Option<String> {
        let digits = if self.fraction.is_some() { digits.trim_start_matches('0') } else { digits };
        let first_zero = self.whole.find('0').unwrap_or(usize::MAX);
        let (mut digits, mut reversed) = (digits.chars().rev().peekable(), Vec::new());
        for (index, place) in self.whole.char_indices().rev() {
            if digits.peek().is_none() && index < first_zero {
                break;
            }
            reversed.push(if place.is_ascii_digit() { digits.next().unwrap_or('0') } else { ',' });
        }
        digits.next().is_none().then(|| reversed.into_iter().rev().collect())
    }

    fn write_fraction(&self, digits: &str) -> String {
        let Some(places) = self.fraction else { return String::new() };
        let width = if self.is_padded { places } else { places.trim_end_matches('9') }.len();
        format!(".{digits:0<width$}")
    }

    fn too_narrow(&self) -> String {
        let fraction = self.fraction.map(|places| format!(".{places}")).unwrap_or_default();
        [self.whole, &fraction].concat().replace(['0', '9'], "#").replace(['G', 'g'], ",")
    }
}
