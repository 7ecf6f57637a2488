//! Requests to one device, which is known by its number and found wherever it is.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bacnet_encoding::apdu::{Apdu, ConfirmedRequest};
use bacnet_encoding::primitives::encode_property_value;
use bacnet_services::cov::SubscribeCOVRequest;
use bacnet_services::read_property::{ReadPropertyACK, ReadPropertyRequest};
use bacnet_services::rpm::{ReadPropertyMultipleACK, ReadPropertyMultipleRequest};
use bacnet_services::write_property::WritePropertyRequest;
use bacnet_types::constructed::{PropertyReference, ReadAccessSpecification};
use bacnet_types::enums::{AbortReason, ConfirmedServiceChoice as Choice, ErrorCode};
use bacnet_types::enums::{PropertyIdentifier, RejectReason};
use bacnet_types::primitives::{ObjectIdentifier, PropertyValue};
use bytes::{Bytes, BytesMut};
use tokio::time::{Instant, sleep, timeout};
use transom_sdk::Error;

use crate::batch::MAX_APDU;
use crate::frame::{self, Route};
use crate::peer::{Peer, Presence};
use crate::property::{self, Failure, Kind, Property, Sample};
use crate::site::Site;

/// How often a request is sent, if it may be repeated.
const ATTEMPTS: u32 = 2;
/// How long a silent device counts against its network's limit of requests.
const MAX_SHARE: Duration = Duration::from_millis(500);
/// How long after a device's first I-Am that of a second with its number is waited for.
const RIVAL_WAIT: Duration = Duration::from_millis(100);
const MAX_OBJECTS: u32 = 50_000;
/// It never changes, so a subscription replaces the one from before a restart.
const SUBSCRIBER: u32 = 0x7472;

#[derive(Clone)]
pub struct Device {
    pub site: Arc<Site>,
    pub peer: Arc<Peer>,
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "device {}", self.instance())
    }
}

impl Device {
    pub fn new(site: Arc<Site>, id: ObjectIdentifier) -> Self {
        Self { peer: site.network.peer(id), site }
    }

    pub fn instance(&self) -> u32 {
        self.peer.id.instance_number()
    }

    pub fn address(&self) -> String {
        self.peer.route().map_or_else(|| self.to_string(), |route| format!("{self} at {route}"))
    }

    /// Makes sure that the device at its route is still this one. It comes before all else that is
    /// asked, since an address may have passed to another device.
    pub async fn check(&self) -> Presence {
        let asked = Instant::now();
        let mut last = self.peer.check.lock().await;
        match &*last {
            Some((ended, presence)) if *ended > asked => presence.clone(),
            _ => {
                let presence = self.locate().await;
                *last = Some((Instant::now(), presence.clone()));
                presence
            }
        }
    }

    /// A device is gone only if two checks in a row fail.
    pub async fn presence(&self) -> Presence {
        if let Ok(rival) = self.check().await {
            return Ok(rival);
        }
        sleep(self.site.reply_timeout / 3).await;
        self.check().await
    }

    /// Waits for `period`, or until the device announces a start.
    pub async fn pause(&self, period: Duration) {
        _ = timeout(period, self.peer.starts.subscribe().changed()).await;
    }

    pub fn duplicate(&self, rival: &Route) -> Error {
        let address = self.address();
        Error::new(format!("{address} has a double at {rival}; neither is written to"))
    }

    async fn locate(&self) -> Presence {
        let route = match self.peer.route() {
            Some(route) => route,
            None => self.find().await?,
        };
        let own = self.probe(&route).await;
        let other = self.peer.other_route();
        let rival = match &other {
            Some(other) => self.probe(other).await.ok().map(|()| other.clone()),
            None => None,
        };
        let (route, rival) = match (own, rival) {
            (Ok(()), rival) => (route, rival),
            (Err(_), Some(moved)) => (moved, None),
            (Err(why), None) => {
                self.peer.fell_silent();
                self.search().await?;
                return Err(Error::new(match why {
                    Failure::Silent => format!("{self} does not answer at {route}"),
                    Failure::Refused(ErrorCode::UNKNOWN_OBJECT) => {
                        format!("{self} is no longer at {route}, where another device answers")
                    }
                    _ => format!("{self} at {route}: {why}"),
                }));
            }
        };
        self.peer.answered(route, rival.clone(), other.as_ref());
        Ok(rival)
    }

    async fn find(&self) -> Result<Route, Error> {
        let mut starts = self.peer.starts.subscribe();
        self.site.network.link().await?;
        self.search().await?;
        if self.peer.route().is_none() {
            _ = timeout(self.site.reply_timeout, starts.changed()).await;
        }
        sleep(RIVAL_WAIT).await;
        self.peer.route().ok_or_else(|| self.site.unanswered(&format!("{self} does not answer")))
    }

    async fn search(&self) -> Result<(), Error> {
        match self.peer.take_search() {
            true => self.site.who_is(self.instance()..=self.instance()).await,
            false => Ok(()),
        }
    }

    async fn probe(&self, route: &Route) -> Result<(), Failure> {
        let identifier = Property::new(self.peer.id, PropertyIdentifier::OBJECT_IDENTIFIER);
        self.read_at(route, identifier).await.map(drop)
    }

    fn route(&self) -> Result<Route, Failure> {
        self.peer.route().ok_or_else(|| Failure::Unsent(Error::new(format!("{self} is not found"))))
    }

    /// Sends a request up to `attempts` times, and gives the parameters of its acknowledgement.
    async fn request(
        &self,
        route: &Route,
        (service_choice, parameters): (Choice, BytesMut),
        attempts: u32,
    ) -> Result<Bytes, Failure> {
        let network = &self.site.network;
        let link = network.link().await.map_err(Failure::Unsent)?;
        let mut invoke_id = self.peer.turn.lock().await;
        *invoke_id = invoke_id.wrapping_add(1);
        let request = Apdu::ConfirmedRequest(ConfirmedRequest {
            segmented: false,
            more_follows: false,
            segmented_response_accepted: false,
            max_segments: None,
            max_apdu_length: MAX_APDU,
            invoke_id: *invoke_id,
            sequence_number: None,
            proposed_window_size: None,
            service_choice,
            service_request: parameters.freeze(),
        });
        let datagram = frame::to_one(route, &request).map_err(Failure::Unsent)?;
        let (mut expectation, limit) = (network.expect(route, *invoke_id), network.limit(route));
        let share = MAX_SHARE.min(self.site.reply_timeout);
        for _ in 0..attempts {
            let permit = limit.acquire().await;
            link.send(&datagram, route.address).await.map_err(Failure::Unsent)?;
            let mut answer = timeout(share, &mut expectation.answer).await;
            drop(permit);
            if answer.is_err() {
                answer = timeout(self.site.reply_timeout - share, &mut expectation.answer).await;
            }
            if let Ok(answer) = answer {
                return acknowledgement(answer.map_err(|_| Failure::Silent)?, service_choice);
            }
        }
        Err(Failure::Silent)
    }

    pub async fn read(&self, property: Property) -> Sample {
        self.read_at(&self.route()?, property).await
    }

    async fn read_at(&self, route: &Route, property: Property) -> Sample {
        let mut request = BytesMut::new();
        ReadPropertyRequest {
            object_identifier: property.object,
            property_identifier: property.id,
            property_array_index: property.index,
        }
        .encode(&mut request);
        let answer = self.request(route, (Choice::READ_PROPERTY, request), ATTEMPTS).await?;
        let answer = ReadPropertyACK::decode(&answer).map_err(|_| Failure::Garbled)?;
        // Invoke ids come round again, so a late answer can have that of another request.
        let (object, id) = (answer.object_identifier, answer.property_identifier);
        if (Property { object, id, index: answer.property_array_index }) != property {
            return Err(Failure::Garbled);
        }
        property::decode(&answer.property_value)
    }

    /// A sample for each of `wanted`, in as few requests as the device allows. It fails only if the
    /// device has stopped answering.
    pub async fn read_all(&self, wanted: &[Property]) -> Result<Vec<(Property, Sample)>, Error> {
        let mut samples = Vec::with_capacity(wanted.len());
        // It is lowered to close in on a property that fails its whole request.
        let mut most = self.site.max_batch;
        while let rest @ [first, ..] = &wanted[samples.len()..] {
            let count = self.peer.batch.lock().next(rest, self.peer.max_apdu()).min(most);
            if count == 1 {
                let sample = self.read(*first).await;
                if let Err(Failure::Silent | Failure::Unsent(_)) = sample {
                    self.check().await?;
                }
                most = self.site.max_batch.min(most * 2);
                samples.push((*first, sample));
                continue;
            }
            let asked = &rest[..count];
            match self.read_multiple(asked).await {
                Ok(read) => {
                    self.peer.batch.lock().worked();
                    most = self.site.max_batch.min(most * 2);
                    samples.extend(asked.iter().copied().zip(read));
                }
                Err(Failure::Rejected(RejectReason::UNRECOGNIZED_SERVICE)) => {
                    self.peer.batch.lock().give_up();
                }
                Err(failure) if failure.is_unknown() => most = count / 2,
                Err(Failure::Silent | Failure::Unsent(_)) => {
                    self.check().await?;
                    self.peer.batch.lock().was_ignored(asked);
                    most = count / 2;
                }
                Err(_) => {
                    self.peer.batch.lock().shrink(asked);
                    most = count / 2;
                }
            }
        }
        Ok(samples)
    }

    async fn read_multiple(&self, wanted: &[Property]) -> Result<Vec<Sample>, Failure> {
        let reference = |it: &Property| PropertyReference {
            property_identifier: it.id,
            property_array_index: it.index,
        };
        let objects = wanted.chunk_by(|a, b| a.object == b.object).map(|properties| {
            ReadAccessSpecification {
                object_identifier: properties[0].object,
                list_of_property_references: properties.iter().map(reference).collect(),
            }
        });
        let mut request = BytesMut::new();
        ReadPropertyMultipleRequest { list_of_read_access_specs: objects.collect() }
            .encode(&mut request)
            .map_err(unsent)?;
        let request = (Choice::READ_PROPERTY_MULTIPLE, request);
        samples_in(&self.request(&self.route()?, request, 1).await?, wanted)
    }

    /// The objects that are points.
    pub async fn points(&self) -> Result<Vec<ObjectIdentifier>, Error> {
        let list = Property::new(self.peer.id, PropertyIdentifier::OBJECT_LIST);
        let objects = match self.read(list).await {
            Ok(objects) => property::elements(objects),
            // A long list would need segments, which many devices lack or get wrong.
            Err(_) => self.read_by_index(list).await?,
        };
        let mut seen = std::collections::HashSet::new();
        let points = objects.into_iter().filter_map(|object| match object {
            PropertyValue::ObjectIdentifier(object) => Kind::of(object).map(|_| object),
            _ => None,
        });
        Ok(points.filter(|object| seen.insert(*object)).collect())
    }

    async fn read_by_index(&self, array: Property) -> Result<Vec<PropertyValue>, Error> {
        let unlisted = |why: &dyn fmt::Display| Error::new(format!("cannot list {self}: {why}"));
        let element = |index| Property { index: Some(index), ..array };
        let length = match self.read(element(0)).await.map_err(|why| unlisted(&why))? {
            PropertyValue::Unsigned(length) => u32::try_from(length).unwrap_or(u32::MAX),
            _ => return Err(unlisted(&Failure::Garbled)),
        };
        if length > MAX_OBJECTS {
            return Err(unlisted(&format_args!("it has over {MAX_OBJECTS} objects")));
        }
        let elements = self.read_all(&(1..=length).map(element).collect::<Vec<_>>()).await?;
        // An element that was lost on the way must not pass for an object that is gone.
        let is_known = |sample: &Sample| !matches!(sample, Err(Failure::Refused(_)));
        let elements = elements.into_iter().map(|(_, sample)| sample).filter(is_known);
        elements.collect::<Result<_, _>>().map_err(|why| unlisted(&why))
    }

    /// Writes a present value, once.
    pub async fn write(
        &self,
        object: ObjectIdentifier,
        value: &PropertyValue,
        priority: u8,
    ) -> Result<(), Failure> {
        let (mut encoded, mut request) = (BytesMut::new(), BytesMut::new());
        encode_property_value(&mut encoded, value).map_err(unsent)?;
        WritePropertyRequest {
            object_identifier: object,
            property_identifier: PropertyIdentifier::PRESENT_VALUE,
            property_array_index: None,
            property_value: encoded.to_vec(),
            priority: Some(priority),
        }
        .encode(&mut request)
        .map_err(unsent)?;
        self.request(&self.route()?, (Choice::WRITE_PROPERTY, request), 1).await.map(drop)
    }

    /// Has the device tell of the changes of `object` for this many seconds.
    pub async fn subscribe(&self, object: ObjectIdentifier, seconds: u32) -> Result<(), Failure> {
        let mut request = BytesMut::new();
        SubscribeCOVRequest {
            subscriber_process_identifier: SUBSCRIBER,
            monitored_object_identifier: object,
            issue_confirmed_notifications: Some(false),
            lifetime: Some(seconds),
        }
        .encode(&mut request)
        .map_err(unsent)?;
        self.request(&self.route()?, (Choice::SUBSCRIBE_COV, request), ATTEMPTS).await.map(drop)
    }
}

fn unsent(why: impl fmt::Display) -> Failure {
    Failure::Unsent(Error::new(why))
}

fn acknowledgement(answer: Apdu, asked: Choice) -> Result<Bytes, Failure> {
    match answer {
        Apdu::SimpleAck(ack) if ack.service_choice == asked => Ok(Bytes::new()),
        Apdu::ComplexAck(ack) if ack.segmented => {
            Err(Failure::Aborted(AbortReason::SEGMENTATION_NOT_SUPPORTED))
        }
        Apdu::ComplexAck(ack) if ack.service_choice == asked => Ok(ack.service_ack),
        Apdu::Error(error) if error.service_choice == asked => {
            Err(Failure::Refused(error.error_code))
        }
        Apdu::Reject(reject) => Err(Failure::Rejected(reject.reject_reason)),
        Apdu::Abort(abort) => Err(Failure::Aborted(abort.abort_reason)),
        _ => Err(Failure::Garbled),
    }
}

/// The samples in an answer to ReadPropertyMultiple, which must be of just what was `wanted`.
pub fn samples_in(answer: &[u8], wanted: &[Property]) -> Result<Vec<Sample>, Failure> {
    let answer = ReadPropertyMultipleACK::decode(answer).map_err(|_| Failure::Garbled)?;
    let results = answer.list_of_read_access_results.iter().flat_map(|results| {
        results.list_of_results.iter().map(|it| {
            let (object, id) = (results.object_identifier, it.property_identifier);
            let sample = match (&it.property_value, it.error) {
                (Some(value), _) => property::decode(value),
                (None, Some((_, code))) => Err(Failure::Refused(code)),
                (None, None) => Err(Failure::Garbled),
            };
            (Property { object, id, index: it.property_array_index }, sample)
        })
    });
    let (properties, samples): (Vec<_>, Vec<_>) = results.unzip();
    if properties == wanted { Ok(samples) } else { Err(Failure::Garbled) }
}
