//! What the targets in `fuzz/` do with their input. A panic is a finding.

/// An MMSC's answer.
pub fn mms(data: &[u8]) {
    crate::pdu::confirmation(data);
}

#[cfg(test)]
mod tests {
    use transom_sdk::testing::mutate;

    #[test]
    fn mms() {
        mutate("../../fuzz/seeds/mms", 5000, super::mms);
    }
}
