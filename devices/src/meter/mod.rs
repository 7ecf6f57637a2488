//! An electricity meter with relays, which speaks Modbus.

mod registers;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;

use self::registers::Registers;
use crate::port::Port;
use crate::{Error, Faults};

/// How a [`Meter`]'s requests are wrapped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Framing {
    /// Modbus TCP.
    Tcp,
    /// Serial frames on a TCP connection, as behind a plain serial bridge.
    Rtu,
}

/// A running meter, which stops when it is dropped.
pub struct Meter {
    address: SocketAddr,
    faults: Faults,
    _running: AbortOnDropHandle<()>,
}

#[derive(Clone)]
struct Firmware {
    unit: u8,
    registers: Arc<Mutex<Registers>>,
    faults: Faults,
}

impl Meter {
    /// Starts a meter with this unit id. Port 0 is any free one.
    pub async fn start(listen: SocketAddr, framing: Framing, unit: u8) -> Result<Self, Error> {
        let (port, faults) = (Port::bind(listen).await?, Faults::default());
        let firmware = Firmware { unit, registers: Arc::default(), faults: faults.clone() };
        let address = port.address;
        let serve =
            port.serve(faults.clone(), move |socket| firmware.clone().converse(socket, framing));
        Ok(Self { address, faults, _running: AbortOnDropHandle::new(tokio::spawn(serve)) })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its faults.
    pub fn faults(&self) -> &Faults {
        &self.faults
    }
}

impl Firmware {
    async fn converse(self, mut socket: TcpStream, framing: Framing) -> io::Result<()> {
        loop {
            let answer = match framing {
                Framing::Tcp => Some(self.tcp(&mut socket).await?),
                Framing::Rtu => self.rtu(&mut socket).await?,
            };
            if let Some(answer) = answer
                && let Some(bytes) = self.faults.distort(answer).await
            {
                socket.write_all(&bytes).await?;
            }
        }
    }

    /// For another unit it answers as a gateway whose device is silent.
    async fn tcp(&self, socket: &mut TcpStream) -> io::Result<Vec<u8>> {
        let mut header = [0; 7];
        socket.read_exact(&mut header).await?;
        let [high, low, 0, 0, 0, length @ 2..=254, unit] = header else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let mut request = vec![0; usize::from(length) - 1];
        socket.read_exact(&mut request).await?;
        let answer = match unit == self.unit || unit == 255 {
            true => self.registers.lock().answer(&request),
            false => vec![request[0] | 0x80, 0x0B],
        };
        Ok([&[high, low, 0, 0, 0, answer.len() as u8 + 1, unit], &answer[..]].concat())
    }

    async fn rtu(&self, socket: &mut TcpStream) -> io::Result<Option<Vec<u8>>> {
        let mut frame = vec![0; 8];
        socket.read_exact(&mut frame).await?;
        let length = match frame[1] {
            0x0F | 0x10 => 9 + usize::from(frame[6]),
            0x16 => 10,
            _ => 8,
        };
        frame.resize(length, 0);
        socket.read_exact(&mut frame[8..]).await?;
        if frame[0] != self.unit || crc(&frame) != 0 {
            return Ok(None);
        }
        let mut answer = vec![self.unit];
        answer.extend(self.registers.lock().answer(&frame[1..length - 2]));
        answer.extend(crc(&answer).to_le_bytes());
        Ok(Some(answer))
    }
}

fn crc(bytes: &[u8]) -> u16 {
    let shift = |crc: u16, _| if crc & 1 == 1 { (crc >> 1) ^ 0xA001 } else { crc >> 1 };
    bytes.iter().fold(0xFFFF, |crc, &byte| (0..8).fold(crc ^ u16::from(byte), shift))
}
