//! Devices on a serial line, which is a pty, a bridge's TCP port, or a UDP port.

mod ld2410;
mod pelco;
mod plug;
mod printer;
mod vc0706;
mod visca;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::web::beacon::{self, Beacon};
use crate::{Announce, Error, Faults, Gimbal};
pub use ld2410::{Occupant, Room};
pub use plug::Plug;
use plug::Socket;
pub use printer::Printer;
pub use visca::ViscaQuirk;

/// How often devices may speak unasked.
const TICK: Duration = Duration::from_millis(20);
/// How long a device on two wires takes to start its reply.
const TURNAROUND: Duration = Duration::from_millis(3);

/// What can be on a [`SerialLine`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum SerialDevice {
    /// A VISCA head at this address. Beyond 1, it has that only once the chain is numbered.
    Visca(u8, Gimbal),
    /// A VISCA head that wants Sony's header, for [`Plug::Udp`].
    ViscaOverIp(Gimbal),
    /// The same, which strays from the standard in these ways.
    QuirkyViscaOverIp(Gimbal, Vec<ViscaQuirk>),
    /// A Pelco-D head at this address, which answers queries.
    PelcoD(u8, Gimbal),
    /// A VC0706 camera on this head.
    Vc0706(Gimbal),
    /// An LD2410 radar in this room.
    Ld2410(Room),
    /// A sensor that prints lines.
    Lines(Printer),
}

/// A device from power-up on. Each message that it gives is one frame, or one datagram.
trait Firmware: Send {
    fn hear(&mut self, bytes: &[u8]) -> Vec<Vec<u8>>;

    fn tick(&mut self) -> Vec<Vec<u8>> {
        Vec::new()
    }
}

impl SerialDevice {
    fn boot(&self) -> Box<dyn Firmware> {
        match self.clone() {
            Self::Visca(address, gimbal) => Box::new(visca::Camera::new(address, gimbal)),
            Self::ViscaOverIp(gimbal) => Box::new(visca::OverIp::new(gimbal, Vec::new())),
            Self::QuirkyViscaOverIp(gimbal, quirks) => Box::new(visca::OverIp::new(gimbal, quirks)),
            Self::PelcoD(address, gimbal) => Box::new(pelco::Receiver::new(address, gimbal)),
            Self::Vc0706(gimbal) => Box::new(vc0706::Module::new(gimbal)),
            Self::Ld2410(room) => Box::new(ld2410::Radar::new(room)),
            Self::Lines(printer) => Box::new(printer.boot()),
        }
    }
}

/// A running line. Its faults are those of all its devices; off, it is unplugged.
pub struct SerialLine {
    plug: Plug,
    bus: Arc<Bus>,
    beacon: Option<Beacon>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Bus {
    devices: Vec<SerialDevice>,
    faults: Faults,
    is_two_wire: AtomicBool,
    collisions: AtomicU64,
    /// Noise, and how many messages are to pass before the one that it lands in.
    interference: Mutex<Option<(usize, Vec<u8>)>>,
}

impl SerialLine {
    /// Opens the line, with these devices on it.
    pub async fn start(plug: Plug, devices: Vec<SerialDevice>) -> Result<Self, Error> {
        let opened = Socket::open(&plug).await;
        let (socket, plug) = opened.map_err(Error::cannot(format!("open {plug}")))?;
        let bus = Arc::new(Bus { devices, ..Bus::default() });
        let _task = AbortOnDropHandle::new(tokio::spawn(bus.clone().run(socket, plug.clone())));
        Ok(Self { plug, bus, beacon: None, _task })
    }

    /// Announces a line on TCP as a bridge, of the type `_iostream._tcp`.
    pub fn announce(
        &mut self,
        on: &Announce,
        name: &str,
        txt: &[(&str, &str)],
    ) -> Result<(), Error> {
        let Plug::Tcp(address) = self.plug else {
            return Err(Error("only a line on TCP can be announced".into()));
        };
        let beacon = beacon::describe(name, "_iostream._tcp", address, txt)
            .and_then(|service| Beacon::start(on, service, self.faults().clone()));
        self.beacon = beacon.map_err(Error::cannot("announce by mDNS"))?;
        Ok(())
    }

    /// What an adapter's option `port` should be.
    pub fn port(&self) -> String {
        self.plug.to_string()
    }

    /// The switch that makes it misbehave.
    pub fn faults(&self) -> &Faults {
        &self.bus.faults
    }

    /// Makes it two-wire RS-485: the caller hears itself, and loses a reply that it talks over.
    pub fn make_two_wire(&self) {
        self.bus.is_two_wire.store(true, Relaxed);
    }

    /// How many replies were talked over.
    pub fn collisions(&self) -> u64 {
        self.bus.collisions.load(Relaxed)
    }

    /// Lets `after` messages from the devices pass, and puts `noise` in the middle of the next.
    pub fn interfere(&self, after: usize, noise: &[u8]) {
        *self.bus.interference.lock() = Some((after, noise.into()));
    }
}

impl Bus {
    async fn run(self: Arc<Self>, socket: Socket, plug: Plug) {
        let mut first = Some(socket);
        loop {
            let serve = async {
                match first.take() {
                    Some(socket) => self.serve(socket).await,
                    None => self.serve(Socket::open(&plug).await?.0).await,
                }
            };
            if let Some(Err(error)) = self.faults.while_powered(serve).await {
                return tracing::error!(%plug, %error, "a serial line stopped");
            }
        }
    }

    async fn serve(&self, mut socket: Socket) -> io::Result<()> {
        let mut devices: Vec<_> = self.devices.iter().map(SerialDevice::boot).collect();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let heard = tokio::select! {
                heard = socket.read() => Some(heard?),
                _ = ticks.tick() => None,
            };
            let said: Vec<_> = match &heard {
                Some(bytes) => devices.iter_mut().flat_map(|device| device.hear(bytes)).collect(),
                None => devices.iter_mut().flat_map(|device| device.tick()).collect(),
            };
            if let Some(bytes) = heard.filter(|_| self.is_two_wire.load(Relaxed)) {
                socket.write(&bytes).await;
                if said.len() > 1
                    || (said.len() == 1 && timeout(TURNAROUND, socket.read()).await.is_ok())
                {
                    self.collisions.fetch_add(1, Relaxed);
                    continue;
                }
            }
            for message in said {
                if let Some(message) = self.faults.distort(self.interfered(message)).await {
                    socket.write(&message).await;
                }
            }
        }
    }

    fn interfered(&self, mut message: Vec<u8>) -> Vec<u8> {
        let mut interference = self.interference.lock();
        match interference.take() {
            Some((0, noise)) => drop(message.splice(message.len() / 2..message.len() / 2, noise)),
            later => *interference = later.map(|(after, noise)| (after - 1, noise)),
        }
        message
    }
}
