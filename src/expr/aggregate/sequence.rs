//! The aggregates whose rows have an order.

use transom_sdk::Value;

use super::bag::Bag;
use crate::expr::SortValue;
use crate::expr::library::Printed;
use crate::expr::limits::{self, Budget};
use crate::expr::outcome::Outcome;

/// A row's place and value. Rows that tie in the order sort by value.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Item {
    pub order: Box<[SortValue]>,
    pub value: Value,
    /// The aggregate's parameter, such as what `string_agg` puts before the value.
    pub separator: Value,
}

/// The items in order, each as many times as it counts.
fn expand(items: &Bag<Item>, is_distinct: bool) -> impl Iterator<Item = &Item> {
    let mut previous = None;
    items.iter().flat_map(move |(item, copies)| {
        let is_new = previous.replace(&item.value) != Some(&item.value);
        (0..if is_distinct { is_new.into() } else { copies }).map(move |_| item)
    })
}

/// `array_agg`.
pub fn array(items: &Bag<Item>, is_distinct: bool) -> Outcome<Value> {
    limits::array(expand(items, is_distinct).map(|item| item.value.to_json())).map(Value::from)
}

/// `string_agg`.
pub fn text(items: &Bag<Item>, is_distinct: bool) -> Outcome<Value> {
    let (mut text, mut budget) = (String::new(), Budget::default());
    for (index, item) in expand(items, is_distinct).enumerate() {
        let separator = Printed::value(&item.separator).filter(|_| index > 0);
        for Printed(part) in separator.into_iter().chain(Printed::value(&item.value)) {
            // Even empty parts count, so that the work is bounded as well.
            budget.spend(part.len().max(1))?;
            text.push_str(&part);
        }
    }
    Ok(text.into())
}
