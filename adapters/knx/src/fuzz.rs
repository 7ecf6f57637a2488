//! What the targets in `fuzz/` do with their input. A panic is a finding.

use transom_sdk::{Type, Zone};

use crate::dpt::Dpt;
use crate::ets::Export;
use crate::frame::Frame;
use crate::telegram::{Cemi, Content};

/// A datagram, whose value is read as every type and written back, or else an export from ETS.
pub fn knx(data: &[u8]) {
    if let Ok(export) = String::from_utf8_lossy(data).parse::<Export>() {
        assert!(!export.rules(None).is_empty());
    }
    let Some(Frame::Tunnelled { cemi, .. } | Frame::Routed { cemi }) = Frame::decode(data) else {
        return;
    };
    let Some(Content::Write(data)) = Cemi::decode(cemi).map(|it| it.telegram.content) else {
        return;
    };
    let names = (1..30).flat_map(|main| [1, 2, 3, 10].map(|sub| format!("{main}.{sub}")));
    for dpt in names.filter_map(|name| name.parse::<Dpt>().ok()) {
        let value = dpt.decode(&data, Type::Text, &Zone::UTC);
        if let Ok(written) = value.and_then(|value| dpt.encode(&value, &Zone::UTC)) {
            assert!(dpt.agrees(&written, &data), "{dpt}");
        }
    }
}

#[cfg(test)]
mod tests {
    use transom_sdk::testing::mutate;

    #[test]
    fn knx() {
        mutate("../../fuzz/seeds/knx", 2000, super::knx);
    }
}
