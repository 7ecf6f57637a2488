//! One BACnet/IP network: a task listens on it, and hands each datagram to whoever waits for it.

use std::collections::HashMap;
use std::net::SocketAddrV4;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bacnet_encoding::apdu::{Apdu, RejectPdu, SimpleAck, UnconfirmedRequest};
use bacnet_services::cov::COVNotificationRequest;
use bacnet_services::who_is::{DeviceInstanceRange, IAmRequest, WhoIsRequest};
use bacnet_types::enums::{ConfirmedServiceChoice, RejectReason, UnconfirmedServiceChoice};
use bacnet_types::primitives::ObjectIdentifier;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::task::AbortOnDropHandle;
use transom_sdk::Error;

use crate::frame::{self, Frame, Route};
use crate::link::{Binding, Link};
use crate::peer::Peer;
use crate::property::device_id;

/// The most devices that are known only from their announcements.
const MAX_PEERS: usize = 10_000;
const MAX_DATAGRAM: usize = 1600;
/// How many requests may be under way on the IP network, and on each one behind a router.
const MAX_REQUESTS: usize = 64;
const MAX_ROUTED_REQUESTS: usize = 2;
/// How often the interface's address is looked at, and registrations with BBMDs are renewed.
const UPKEEP_PERIOD: Duration = Duration::from_secs(20);
pub const REGISTRATION_SECONDS: u16 = 90;
const REOPEN_PAUSE: Duration = Duration::from_millis(200);
/// A socket that was just let go takes a moment to close, so this many failures are not told.
const QUIET_FAILURES: u32 = 3;

/// The networks that statements use.
#[derive(Default)]
pub struct Networks(Mutex<HashMap<Binding, Weak<Network>>>);

impl Networks {
    pub fn find(&self, binding: &Binding) -> Option<Arc<Network>> {
        self.0.lock().get(binding)?.upgrade()
    }

    pub fn get(&self, binding: Binding) -> Arc<Network> {
        let mut networks = self.0.lock();
        networks.retain(|_, network| network.strong_count() > 0);
        networks.get(&binding).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (state, link, arrivals) = Default::default();
            let shared = Arc::new(Shared { binding: binding.clone(), state, link, arrivals });
            let network = Arc::new(Network { shared, task: OnceLock::new() });
            networks.insert(binding, Arc::downgrade(&network));
            network
        })
    }
}

/// Its sockets are opened when it is first used, and closed when it is dropped.
pub struct Network {
    shared: Arc<Shared>,
    task: OnceLock<AbortOnDropHandle<()>>,
}

struct Shared {
    binding: Binding,
    state: Mutex<State>,
    link: watch::Sender<Option<Result<Arc<Link>, Error>>>,
    /// Changes when a device is heard of for the first time.
    arrivals: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    peers: HashMap<ObjectIdentifier, Arc<Peer>>,
    /// By route and invoke id.
    requests: HashMap<(Route, u8), oneshot::Sender<Apdu>>,
    /// By the number of the network, which the IP network itself lacks.
    limits: HashMap<Option<u16>, Arc<Semaphore>>,
    bbmds: Vec<Weak<Bbmd>>,
}

/// A BBMD with which the gateway stays registered until this is dropped.
pub struct Bbmd {
    pub address: SocketAddrV4,
    /// Whether it accepted the last thing that it answered.
    pub is_accepted: Mutex<Option<bool>>,
}

/// Waits for the answer to one request.
pub struct Expectation<'a> {
    shared: &'a Shared,
    key: (Route, u8),
    pub answer: oneshot::Receiver<Apdu>,
}

impl Drop for Expectation<'_> {
    fn drop(&mut self) {
        self.answer.close();
        let requests = &mut self.shared.state.lock().requests;
        if requests.get(&self.key).is_some_and(oneshot::Sender::is_closed) {
            requests.remove(&self.key);
        }
    }
}

impl Network {
    pub fn binding(&self) -> &Binding {
        &self.shared.binding
    }

    pub async fn link(&self) -> Result<Arc<Link>, Error> {
        self.task.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(self.shared.clone().run())));
        let mut link = self.shared.link.subscribe();
        let opened = link.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        opened.unwrap_or_else(|| Err(Error::new("the network is closed")))
    }

    pub fn peer(&self, id: ObjectIdentifier) -> Arc<Peer> {
        self.shared.state.lock().peers.entry(id).or_insert_with(|| Peer::new(id).into()).clone()
    }

    /// The devices that have announced themselves.
    pub fn heard(&self) -> Vec<ObjectIdentifier> {
        let state = self.shared.state.lock();
        state.peers.values().filter(|peer| peer.route().is_some()).map(|peer| peer.id).collect()
    }

    /// Changes when there is one more of those.
    pub fn arrivals(&self) -> watch::Receiver<()> {
        self.shared.arrivals.subscribe()
    }

    pub fn note_who_is(&self, range: Option<DeviceInstanceRange>) {
        self.shared.note_who_is(range);
    }

    pub fn bbmd(&self, address: SocketAddrV4) -> Arc<Bbmd> {
        let bbmds = &mut self.shared.state.lock().bbmds;
        bbmds.retain(|bbmd| bbmd.strong_count() > 0);
        let known = bbmds.iter().filter_map(Weak::upgrade).find(|it| it.address == address);
        known.unwrap_or_else(|| {
            let bbmd = Arc::new(Bbmd { address, is_accepted: Mutex::new(None) });
            bbmds.push(Arc::downgrade(&bbmd));
            bbmd
        })
    }

    /// What bounds the requests to the network that `route` ends in.
    pub fn limit(&self, route: &Route) -> Arc<Semaphore> {
        let number = route.remote.as_ref().map(|remote| remote.network);
        let permits = if number.is_some() { MAX_ROUTED_REQUESTS } else { MAX_REQUESTS };
        let limits = &mut self.shared.state.lock().limits;
        limits.entry(number).or_insert_with(|| Semaphore::new(permits).into()).clone()
    }

    pub fn expect(&self, route: &Route, invoke_id: u8) -> Expectation<'_> {
        let (key, (sender, answer)) = ((route.clone(), invoke_id), oneshot::channel());
        self.shared.state.lock().requests.insert(key.clone(), sender);
        Expectation { shared: &self.shared, key, answer }
    }
}

impl Shared {
    async fn run(self: Arc<Self>) {
        let mut failures = 0_u32;
        loop {
            match Link::open(&self.binding).map(Arc::new) {
                Ok(link) => {
                    self.link.send_replace(Some(Ok(link.clone())));
                    self.listen(&link).await;
                    self.link.send_replace(None);
                    failures = 0;
                }
                Err(why) if failures >= QUIET_FAILURES => {
                    self.link.send_replace(Some(Err(why)));
                    sleep(REOPEN_PAUSE * 10).await;
                }
                Err(_) => {
                    failures += 1;
                    sleep(REOPEN_PAUSE).await;
                }
            }
        }
    }

    /// Ends when the interface has lost its address, or has been given another.
    async fn listen(&self, link: &Link) {
        let (mut upkeep, mut buffer) = (interval(UPKEEP_PERIOD), [0; MAX_DATAGRAM]);
        upkeep.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                (length, sender) = link.receive(&mut buffer) => {
                    if let Some((route, reply)) = self.take(&buffer[..length], sender)
                        && let Ok(datagram) = frame::to_one(&route, &reply)
                    {
                        _ = link.send(&datagram, route.address).await;
                    }
                }
                _ = upkeep.tick() => {
                    if self.binding.subnet() != Ok(link.subnet) {
                        return;
                    }
                    for bbmd in self.bbmds() {
                        _ = link.send(&frame::registration(REGISTRATION_SECONDS), bbmd.address).await;
                    }
                }
            }
        }
    }

    fn bbmds(&self) -> Vec<Arc<Bbmd>> {
        self.state.lock().bbmds.iter().filter_map(Weak::upgrade).collect()
    }

    /// Takes in a datagram, and gives the reply that it calls for.
    fn take(&self, datagram: &[u8], sender: SocketAddrV4) -> Option<(Route, Apdu)> {
        let (route, apdu) = match frame::decode(datagram, sender)? {
            Frame::Apdu(route, apdu) => (route, apdu),
            Frame::BbmdResult { is_accepted } => {
                let bbmd = self.bbmds().into_iter().find(|bbmd| bbmd.address == sender)?;
                *bbmd.is_accepted.lock() = Some(is_accepted);
                return None;
            }
        };
        let invoke_id = match &apdu {
            Apdu::UnconfirmedRequest(request) => {
                self.take_unconfirmed(route, request);
                return None;
            }
            Apdu::ConfirmedRequest(request) => {
                let (invoke_id, service_choice) = (request.invoke_id, request.service_choice);
                if service_choice != ConfirmedServiceChoice::CONFIRMED_COV_NOTIFICATION {
                    let reject_reason = RejectReason::UNRECOGNIZED_SERVICE;
                    return Some((route, Apdu::Reject(RejectPdu { invoke_id, reject_reason })));
                }
                self.take_notification(&route, &request.service_request);
                return Some((route, Apdu::SimpleAck(SimpleAck { invoke_id, service_choice })));
            }
            Apdu::SimpleAck(it) => it.invoke_id,
            Apdu::ComplexAck(it) => it.invoke_id,
            Apdu::Error(it) => it.invoke_id,
            Apdu::Reject(it) => it.invoke_id,
            Apdu::Abort(it) => it.invoke_id,
            Apdu::SegmentAck(_) => return None,
        };
        let waiting = self.state.lock().requests.remove(&(route, invoke_id))?;
        _ = waiting.send(apdu);
        None
    }

    fn take_unconfirmed(&self, route: Route, request: &UnconfirmedRequest) -> Option<()> {
        let data = &request.service_request;
        match request.service_choice {
            UnconfirmedServiceChoice::I_AM => {
                self.take_i_am(route, &IAmRequest::decode(data).ok()?)
            }
            UnconfirmedServiceChoice::WHO_IS => {
                self.note_who_is(WhoIsRequest::decode(data).ok()?.range);
                Some(())
            }
            UnconfirmedServiceChoice::UNCONFIRMED_COV_NOTIFICATION => {
                self.take_notification(&route, data)
            }
            _ => None,
        }
    }

    fn note_who_is(&self, range: Option<DeviceInstanceRange>) {
        let is_asked =
            |id: &ObjectIdentifier| range.is_none_or(|it| it.contains(id.instance_number()));
        let state = self.state.lock();
        state.peers.iter().filter(|(id, _)| is_asked(id)).for_each(|(_, peer)| peer.was_asked());
    }

    fn take_i_am(&self, route: Route, i_am: &IAmRequest) -> Option<()> {
        let id = i_am.object_identifier;
        device_id(id.instance_number()).filter(|device| *device == id)?;
        let peers = &mut self.state.lock().peers;
        if peers.len() >= MAX_PEERS && !peers.contains_key(&id) {
            let unused = peers.values().find(|peer| Arc::strong_count(peer) == 1)?.id;
            peers.remove(&unused);
        }
        let peer = peers.entry(id).or_insert_with(|| Peer::new(id).into());
        let is_new = peer.route().is_none();
        peer.announced(route, i_am.max_apdu_length.try_into().ok()?);
        is_new.then(|| self.arrivals.send_replace(()))
    }

    fn take_notification(&self, route: &Route, data: &[u8]) -> Option<()> {
        let notification = COVNotificationRequest::decode(data).ok()?;
        let peer = self.state.lock().peers.get(&notification.initiating_device_identifier)?.clone();
        (peer.route()? == *route).then(|| peer.notify(&notification))
    }
}
