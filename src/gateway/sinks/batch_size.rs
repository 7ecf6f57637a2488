//! How many changes go in a sink's next batch.

use transom_sdk::Change;

/// It halves while batches fail, which corners the change at fault, and then doubles again.
pub struct BatchSize {
    present: usize,
    largest: usize,
}

impl BatchSize {
    /// A batch that has reached this size takes no more.
    pub const MAX_BYTES: usize = 4 << 20;

    pub fn new(largest: usize) -> Self {
        Self { present: largest, largest }
    }

    /// The first of `changes`. They end with an instant if they can, so that a row which is
    /// updated leaves and enters in one write.
    pub fn cut<'a>(&self, changes: &'a [Change]) -> &'a [Change] {
        let Some((batch, [next, ..])) = changes.split_at_checked(self.present) else {
            return changes;
        };
        batch.iter().rposition(|change| change.at != next.at).map_or(batch, |last| &batch[..=last])
    }

    pub fn grow(&mut self) {
        self.present = self.largest.min(self.present.saturating_mul(2));
    }

    /// A batch of `failed` changes was not taken.
    pub fn halve(&mut self, failed: usize) {
        self.present = failed.div_ceil(2);
    }
}

#[cfg(test)]
mod tests {
    use transom_sdk::Timestamp;

    use super::*;

    #[test]
    fn a_batch_ends_with_an_instant_unless_that_is_too_long() {
        let changes =
            [1, 1, 1, 2, 2].map(|at| Change::new(Timestamp::from_nanos(at), [].into(), false));
        let lengths = [1, 2, 3, 4, 5, 6].map(|size| BatchSize::new(size).cut(&changes).len());
        assert_eq!(lengths, [1, 2, 3, 3, 5, 5]);
    }
}
