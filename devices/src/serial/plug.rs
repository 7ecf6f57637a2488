//! The far end of a line.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fmt, future};

use nix::fcntl::OFlag;
use nix::pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{TcpListener, TcpStream, UdpSocket};

/// How a [`SerialLine`](super::SerialLine) is reached.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Plug {
    /// A pty, to which this path is a link for as long as the line is plugged in.
    Pty(PathBuf),
    /// A bridge, which serves the latest connection.
    Tcp(SocketAddr),
    /// Datagrams, which are answered to the latest sender.
    Udp(SocketAddr),
}

impl fmt::Display for Plug {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pty(link) => link.display().fmt(f),
            Self::Tcp(address) => write!(f, "tcp://{address}"),
            Self::Udp(address) => write!(f, "udp://{address}"),
        }
    }
}

pub enum Socket {
    Pty(Pty),
    Tcp(TcpListener, Option<TcpStream>),
    Udp(UdpSocket, Option<SocketAddr>),
}

impl Socket {
    /// Also gives the plug with the port that was chosen.
    pub async fn open(plug: &Plug) -> io::Result<(Self, Plug)> {
        Ok(match plug {
            Plug::Pty(link) => (Self::Pty(Pty::open(link)?), plug.clone()),
            Plug::Tcp(address) => {
                let listener = TcpListener::bind(address).await?;
                let plug = Plug::Tcp(listener.local_addr()?);
                (Self::Tcp(listener, None), plug)
            }
            Plug::Udp(address) => {
                let socket = UdpSocket::bind(address).await?;
                let plug = Plug::Udp(socket.local_addr()?);
                (Self::Udp(socket, None), plug)
            }
        })
    }

    /// Safe to cancel.
    pub async fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut buffer = [0; 512];
        let length = match self {
            Self::Pty(pty) => {
                pty.master.async_io(Interest::READABLE, |mut it| it.read(&mut buffer)).await?
            }
            Self::Udp(socket, caller) => {
                let (length, sender) = socket.recv_from(&mut buffer).await?;
                *caller = Some(sender);
                length
            }
            Self::Tcp(listener, caller) => loop {
                let read = async {
                    match caller.as_mut() {
                        Some(stream) => stream.read(&mut buffer).await.unwrap_or(0),
                        None => future::pending().await,
                    }
                };
                tokio::select! {
                    length = read => if length > 0 { break length } else { *caller = None },
                    accepted = listener.accept() => caller.insert(accepted?.0).set_nodelay(true)?,
                }
            },
        };
        Ok(buffer[..length].into())
    }

    /// As on a wire, what nobody listens to is lost.
    pub async fn write(&mut self, bytes: &[u8]) {
        match self {
            Self::Pty(pty) => _ = pty.master.get_ref().write_all(bytes),
            Self::Tcp(_, Some(stream)) => _ = stream.write_all(bytes).await,
            Self::Udp(socket, Some(caller)) => _ = socket.send_to(bytes, *caller).await,
            Self::Tcp(_, None) | Self::Udp(_, None) => {}
        }
    }
}

pub struct Pty {
    master: AsyncFd<PtyMaster>,
    /// Without it, reading fails whenever no program has the port open.
    _slave: File,
    link: PathBuf,
}

impl Pty {
    fn open(link: &Path) -> io::Result<Self> {
        let master =
            posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC)?;
        grantpt(&master).and_then(|()| unlockpt(&master))?;
        let path = ptsname_r(&master)?;
        let slave = File::options().read(true).custom_flags(OFlag::O_NOCTTY.bits()).open(&path)?;
        let mut settings = tcgetattr(&slave)?;
        cfmakeraw(&mut settings);
        tcsetattr(&slave, SetArg::TCSANOW, &settings)?;
        // Only a link that a killed simulator left behind is replaced.
        if fs::read_link(link).is_ok_and(|target| target.starts_with("/dev/pts")) {
            fs::remove_file(link)?;
        }
        #[expect(
            deprecated,
            reason = "its successor is unsafe, and this master owns its descriptor"
        )]
        let master = AsyncFd::new(master)?;
        symlink(path, link)?;
        Ok(Self { master, _slave: slave, link: link.into() })
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.link);
    }
}
