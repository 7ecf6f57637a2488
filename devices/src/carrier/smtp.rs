//! The carrier's e-mail gateway: a mail to `NUMBER@` any domain is a message to that number.

use std::io;
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::CarrierQuirk;
use super::inbox::{Inbox, Media, Message};
use crate::Faults;

const LARGEST_SESSION: u64 = 8 << 20;

pub async fn converse(socket: TcpStream, inbox: Arc<Inbox>, faults: Faults) -> io::Result<()> {
    let (reader, mut writer) = socket.into_split();
    let mut lines = BufReader::new(reader.take(LARGEST_SESSION)).lines();
    let (mut reply, mut message) = ("220 carrier.test".to_owned(), Message::blank());
    let mut mail: Option<String> = None;
    loop {
        if !reply.is_empty()
            && let Some(bytes) = faults.distort(format!("{reply}\r\n").into()).await
        {
            writer.write_all(&bytes).await?;
        }
        let Some(line) = lines.next_line().await? else { return Ok(()) };
        let address = line.split(['<', '>']).nth(1).unwrap_or_default();
        let number =
            format!("+{}", address.split('@').next().unwrap_or_default().trim_start_matches('+'));
        reply = match (&mut mail, line.get(..4).unwrap_or_default().to_uppercase().as_str()) {
            (Some(text), _) if line != "." => {
                text.extend([line.strip_prefix('.').unwrap_or(&line), "\n"]);
                String::new()
            }
            (Some(_), _) => {
                let mut message = std::mem::replace(&mut message, Message::blank());
                let mail = mail.take().unwrap_or_default();
                let id = unpack(&mail, &mut message).map(|()| inbox.receive(message));
                inbox.upload_time(mail.len()).await;
                id.map_or("554 cannot read the mail".to_owned(), |id| format!("250 queued as {id}"))
            }
            (None, "EHLO" | "HELO")
                if inbox.has(CarrierQuirk::NamedGreeting)
                    && (line.contains('[') || !line.contains('.')) =>
            {
                format!("504 {} is no host's name", line[4..].trim())
            }
            (None, "EHLO" | "HELO" | "NOOP") => "250 carrier.test".to_owned(),
            (None, "MAIL") => {
                message.from = address.to_owned();
                "250 ok".to_owned()
            }
            (None, "RCPT") if super::inbox::is_phone_number(&number) => {
                message.to = number;
                "250 ok".to_owned()
            }
            (None, "RCPT") => "550 no such phone".to_owned(),
            (None, "DATA") if !message.to.is_empty() => {
                mail = Some(String::new());
                "354 go on".to_owned()
            }
            (None, "QUIT") => return writer.write_all(b"221 bye\r\n").await,
            (None, _) => "503 not now".to_owned(),
        };
    }
}

/// Reads a mail of one part, or of one level of them.
fn unpack(mail: &str, message: &mut Message) -> Option<()> {
    let (head, body) = mail.split_once("\n\n")?;
    let boundary = head.split_once("boundary=\"").and_then(|(_, rest)| rest.split('"').next());
    let Some(boundary) = boundary else { return unpack_part(mail, message) };
    let body = format!("\n{body}");
    let delimiter = format!("\n--{boundary}");
    let mut parts = body.split(&delimiter).skip(1).filter(|part| !part.starts_with("--"));
    parts.try_for_each(|part| unpack_part(part.trim_start(), message))
}

fn unpack_part(part: &str, message: &mut Message) -> Option<()> {
    let (head, body) = part.split_once("\n\n")?;
    let head = head.to_lowercase();
    let header = |name| head.lines().find_map(|line| line.strip_prefix(name)?.split(';').next());
    let content = match header("content-transfer-encoding: ") {
        Some("base64") => BASE64.decode(body.replace('\n', "")).ok()?,
        Some("quoted-printable") => {
            let escaped = body.replace("=\n", "").replace('%', "%25").replace('=', "%");
            percent_encoding::percent_decode_str(&escaped).collect()
        }
        _ => body.into(),
    };
    match header("content-type: ").unwrap_or("text/plain") {
        "text/plain" => message.body = String::from_utf8(content).ok()?.trim_end().to_owned(),
        other => message.media.push(Media { content_type: other.to_owned(), content }),
    }
    Some(())
}
