//! What the targets in `fuzz/` do with their input. A panic is a finding.

use crate::sse::Parser;

/// Server-sent events are the same wherever their bytes are cut.
pub fn sse(data: &[u8]) {
    let (mut whole, mut cut) = (Parser::default(), Parser::default());
    let in_pieces: Vec<_> = data.chunks(3).flat_map(|piece| cut.feed(piece)).collect();
    assert_eq!((whole.feed(data), whole.last_id()), (in_pieces, cut.last_id()));
}

#[cfg(test)]
mod tests {
    use transom_sdk::testing::mutate;

    #[test]
    fn sse() {
        mutate("../../fuzz/seeds/sse", 5000, super::sse);
    }
}
