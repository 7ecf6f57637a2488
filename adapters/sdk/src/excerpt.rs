use std::fmt::Write;

const LONGEST: usize = 80;

/// The start of what a device sent, fit for one line of a log: unprintable bytes are escaped.
pub fn excerpt(content: impl AsRef<[u8]>) -> String {
    let mut shown = String::new();
    let pieces = content
        .as_ref()
        .utf8_chunks()
        .flat_map(|chunk| chunk.valid().chars().map(Ok).chain(chunk.invalid().iter().map(Err)));
    for (count, piece) in pieces.enumerate() {
        match piece {
            _ if count == LONGEST => return shown + "…",
            Ok(character) if character.is_control() => shown.extend(character.escape_debug()),
            Ok(character) => shown.push(character),
            Err(byte) => _ = write!(shown, "\\x{byte:02x}"),
        }
    }
    shown
}
