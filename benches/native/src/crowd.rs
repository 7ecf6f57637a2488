//! Many CoAP devices, announced by mDNS. None answers until each has had all its calls.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use coap_lite::MessageType;
use mdns_sd::{IfKind, ServiceDaemon, ServiceInfo};
use tokio::net::UdpSocket;
use tokio::sync::Barrier;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::{coap, now};

const FIRST_PORT: u16 = 20_000;
/// Between one device's answers, which are not repeated and so must not overrun a socket.
const SPACING: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    devices: u16,
    /// How many calls each device waits for
    calls: usize,
}

pub async fn run(Args { devices, calls }: Args) -> Result<()> {
    let mdns = ServiceDaemon::new()?;
    mdns.disable_interface(IfKind::All)?;
    mdns.enable_interface(IfKind::LoopbackV4)?;
    let (mut tasks, all_called) = (JoinSet::new(), Arc::new(Barrier::new(devices.into())));
    for port in FIRST_PORT..FIRST_PORT + devices {
        let address = IpAddr::from(Ipv4Addr::LOCALHOST);
        tasks.spawn(serve(UdpSocket::bind((address, port)).await?, calls, all_called.clone()));
        let (name, host) = (format!("meter-{port}"), format!("meter-{port}.local."));
        let txt = [("kind", "meter")];
        let mut service =
            ServiceInfo::new("_coap._udp.local.", &name, &host, address, port, &txt[..])?;
        service.set_requires_probe(false);
        while let Err(mdns_sd::Error::Again) = mdns.register(service.clone()) {
            sleep(Duration::from_millis(1)).await;
        }
    }
    while let Some(ended) = tasks.join_next().await {
        ended??;
    }
    Ok(())
}

/// Each answer echoes its call's inputs. The last device to be called prints the time.
async fn serve(socket: UdpSocket, calls: usize, all_called: Arc<Barrier>) -> io::Result<()> {
    let (socket, mut datagram, mut held) = (Arc::new(socket), [0; 1500], BTreeMap::new());
    loop {
        let (length, sender) = socket.recv_from(&mut datagram).await?;
        let request = coap::read(&datagram[..length])?;
        if request.payload.is_empty() {
            socket.send_to(&coap::empty(MessageType::Reset, &request)?, sender).await?;
            continue;
        }
        socket.send_to(&coap::empty(MessageType::Acknowledgement, &request)?, sender).await?;
        let answer = coap::answer(MessageType::NonConfirmable, &request, request.payload.clone())?;
        if held.insert(request.payload, answer).is_none() && held.len() == calls {
            let (socket, all_called, answers) = (socket.clone(), all_called.clone(), held.clone());
            tokio::spawn(async move {
                if all_called.wait().await.is_leader() {
                    println!("{}", now());
                }
                for answer in answers.values() {
                    _ = socket.send_to(answer, sender).await;
                    sleep(SPACING).await;
                }
            });
        }
    }
}
