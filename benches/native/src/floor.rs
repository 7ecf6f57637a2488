//! Each job as a program that does nothing else, to show what the machine itself costs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::cameras::{self, Camera, Place};
use crate::coap;
use crate::mqtt::Client;

const WINDOW: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    job: Job,
    input: String,
    output: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Job {
    Filter,
    Average,
    /// Ask every camera, as a gateway must
    Motion,
    /// Ask only the camera that will win: one round trip a stage
    MotionForeseen,
}

#[derive(Deserialize, Serialize)]
struct Reading<'a> {
    seq: u64,
    device: &'a str,
    temperature: f64,
}

pub fn run(args: &Args) -> Result<()> {
    let client = Client::subscribe(crate::mqtt::PORT, &args.input, 0)?;
    match args.job {
        Job::Filter => filter(client, &args.output),
        Job::Average => average(client, &args.output),
        Job::Motion => motion(client, |_| cameras::all().collect()),
        Job::MotionForeseen => motion(client, |place| place.winner().into_iter().collect()),
    }
}

fn filter(mut client: Client, topic: &str) -> Result<()> {
    let mut json = Vec::new();
    loop {
        client.exchange(|payload, output| {
            let reading: Reading = serde_json::from_slice(payload)?;
            if reading.temperature > 25.0 {
                json.clear();
                serde_json::to_writer(&mut json, &reading)?;
                output.publish(topic, &json, 0);
            }
            Ok(())
        })?;
    }
}

fn average(mut client: Client, topic: &str) -> Result<()> {
    client.set_patience(WINDOW / 4)?;
    let (mut sums, mut began) = (BTreeMap::<String, (u32, f64)>::new(), Instant::now());
    loop {
        client.exchange(|payload, _| {
            let Reading { device, temperature, .. } = serde_json::from_slice(payload)?;
            match sums.get_mut(device) {
                Some((n, sum)) => (*n, *sum) = (*n + 1, *sum + temperature),
                None => _ = sums.insert(device.to_owned(), (1, temperature)),
            }
            Ok(())
        })?;
        if began.elapsed() >= WINDOW {
            began += WINDOW;
            for (device, (n, sum)) in std::mem::take(&mut sums) {
                let mean = json!({ "device": device, "n": n, "mean": sum / f64::from(n) });
                client.output.publish(topic, mean.to_string().as_bytes(), 0);
            }
        }
    }
}

fn motion(mut client: Client, candidates: impl Fn(Place) -> Vec<Camera>) -> Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    // Overwriting a block is the cheapest thing that a disk can be asked to sync.
    let journal = File::create("journal")?;
    loop {
        client.exchange(|payload, _| {
            let all = candidates(serde_json::from_slice(payload)?);
            let coverage = ask::<bool>(&socket, &all, "checkCoverage", payload)?;
            let covering: Vec<_> = coverage.iter().filter(|it| it.1).map(|it| it.0).collect();
            let costs = ask::<u16>(&socket, &covering, "checkCost", payload)?;
            let Some(&(cheapest, _)) = costs.iter().min_by_key(|it| it.1) else { return Ok(()) };
            journal.write_all_at(&[1; 4096], 0)?;
            journal.sync_data()?;
            ask::<bool>(&socket, &[cheapest], "takePhoto", payload).map(drop)
        })?;
    }
}

/// Calls all of `cameras` at once, and gives each with its answer.
fn ask<T: DeserializeOwned>(
    socket: &UdpSocket,
    cameras: &[Camera],
    function: &str,
    inputs: &[u8],
) -> io::Result<Vec<(Camera, T)>> {
    let request = coap::post(function, inputs)?;
    for camera in cameras {
        socket.send_to(&request, camera.address())?;
    }
    let mut datagram = [0; 1500];
    let receive = |_| {
        let (length, sender) = socket.recv_from(&mut datagram)?;
        let answer: cameras::Answer<T> =
            serde_json::from_slice(&coap::read(&datagram[..length])?.payload)?;
        Ok((Camera::at(sender), answer.answer))
    };
    cameras.iter().map(receive).collect()
}
