//! UDP sockets, few enough for thousands of devices.
//!
//! Only a connected socket hears that a port is closed, which makes failover quick. So the first
//! devices get one each, and the rest share.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::dtls::Credentials;
use crate::peer::Peer;
use crate::socket::Socket;
use crate::wire::Wire;

const MAX_CONNECTED: usize = 256;

/// The open sockets. Each closes when its last peer is dropped.
#[derive(Default)]
pub struct Sockets(Mutex<Vec<Weak<Socket>>>);

impl Sockets {
    /// A new endpoint from which to talk to `address`.
    pub fn open(&self, address: SocketAddr, psk: Option<&Credentials>) -> io::Result<Arc<Peer>> {
        let mut all = self.0.lock();
        all.retain(|socket| socket.strong_count() > 0);
        let open: Vec<_> = all.iter().filter_map(Weak::upgrade).collect();
        let may_connect = open.iter().filter(|socket| socket.is_connected).count() < MAX_CONNECTED;
        let socket = match open.into_iter().find(|s| !may_connect && s.has_room_for(address)) {
            Some(shared) => shared,
            None => {
                let socket = Arc::new(Socket::bind(address, may_connect)?);
                all.push(Arc::downgrade(&socket));
                socket
            }
        };
        let peer = Arc::new(Peer::new(Wire::new(socket.clone(), address, psk)));
        socket.route(address, Arc::<Peer>::downgrade(&peer));
        Ok(peer)
    }
}
