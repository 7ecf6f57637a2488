//! What the targets in `fuzz/` do with their input. A panic is a finding.

use transom_sdk::Type;

use crate::point::Point;

/// Eight bytes of registers, and then the point that reads them and writes them back.
pub fn modbus(data: &[u8]) {
    let Some((registers, text)) = data.split_first_chunk::<8>() else { return };
    let Ok(point) = String::from_utf8_lossy(text).parse::<Point>() else { return };
    let words = registers.as_chunks().0.iter().copied().map(u16::from_be_bytes);
    let words: Vec<_> = words.cycle().take(point.format.length.into()).collect();
    let Ok(Some(point)) = point.scaled_by(point.factor_span().map(|_| words[0])) else { return };
    for ty in [Type::Boolean, Type::Integer, Type::Float, Type::Text, Type::Timestamp] {
        if let Ok(written) = point.read(&words, ty).and_then(|value| point.write(&value)) {
            assert_eq!(written.len(), words.len());
        }
    }
}

#[cfg(test)]
mod tests {
    use transom_sdk::testing::mutate;

    #[test]
    fn modbus() {
        mutate("../../fuzz/seeds/modbus", 5000, super::modbus);
    }
}
