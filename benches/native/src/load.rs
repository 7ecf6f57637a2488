//! Sends messages on a schedule, and listens for what they lead to.

use std::io::{self, BufWriter, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use crate::mqtt::Client;
use crate::now;

/// Unpaced messages are written this many at a time, and so many may await acknowledgement.
const BURST: usize = 100;
/// What has not come after so long a silence is lost.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// The broker's
    #[arg(long, default_value_t = crate::mqtt::PORT)]
    port: u16,
    #[arg(long)]
    publish: String,
    #[arg(long)]
    listen: String,
    /// Messages a second [default: as many as the broker takes]
    #[arg(long)]
    rate: Option<u32>,
    #[arg(long, default_value_t = 0)]
    qos: u8,
    /// Stop once this many messages have come back
    #[arg(long)]
    expect: u64,
    /// Count each of those as the number in its member `n`
    #[arg(long)]
    weigh: bool,
    /// Stop sending then, too
    #[arg(long)]
    probe: bool,
}

#[derive(Serialize)]
struct Record {
    sent: Vec<u64>,
    heard: Vec<(u64, String)>,
}

#[derive(Deserialize)]
struct Weight {
    n: u64,
}

pub fn run(args: &Args) -> Result<()> {
    let payloads = io::read_to_string(io::stdin())?;
    let (listener, publisher) =
        (Client::subscribe(args.port, &args.listen, args.qos)?, Client::connect(args.port)?);
    let (has_sent, has_heard) = (AtomicBool::new(false), AtomicBool::new(false));
    let record = thread::scope(|scope| {
        let heard = scope.spawn(|| {
            let heard = listen(listener, args, &has_sent);
            has_heard.store(true, Relaxed);
            heard
        });
        let wanted = payloads.lines().take_while(|_| !(args.probe && has_heard.load(Relaxed)));
        let sent = publish(publisher, args, wanted);
        has_sent.store(true, Relaxed);
        let heard = heard.join().map_err(|_| anyhow!("the listener failed"))??;
        anyhow::Ok(Record { sent: sent?, heard })
    })?;
    let mut output = BufWriter::new(io::stdout().lock());
    serde_json::to_writer(&mut output, &record)?;
    Ok(output.flush()?)
}

fn publish<'a>(
    mut client: Client,
    args: &Args,
    payloads: impl Iterator<Item = &'a str>,
) -> Result<Vec<u64>> {
    let (start, mut sent) = (Instant::now(), Vec::new());
    for payload in payloads {
        if let Some(rate) = args.rate {
            let due = start + Duration::from_secs(sent.len() as u64) / rate;
            thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        sent.push(now());
        client.output.publish(&args.publish, payload.as_bytes(), args.qos);
        if args.rate.is_some() || sent.len() % BURST == 0 {
            client.flush()?;
        }
        while client.output.unacknowledged >= BURST {
            client.exchange(|_, _| Ok(()))?;
        }
    }
    client.flush()?;
    while client.output.unacknowledged > 0 {
        client.exchange(|_, _| Ok(()))?;
    }
    Ok(sent)
}

fn listen(mut client: Client, args: &Args, has_sent: &AtomicBool) -> Result<Vec<(u64, String)>> {
    client.set_patience(PATIENCE / 10)?;
    let (mut heard, mut count, mut last_news) = (Vec::new(), 0, Instant::now());
    while count < args.expect && last_news.elapsed() < PATIENCE {
        let before = heard.len();
        client.exchange(|payload, _| {
            heard.push((now(), String::from_utf8_lossy(payload).into_owned()));
            count += if args.weigh { serde_json::from_slice::<Weight>(payload)?.n } else { 1 };
            Ok(())
        })?;
        if heard.len() > before || !has_sent.load(Relaxed) {
            last_news = Instant::now();
        }
    }
    Ok(heard)
}
