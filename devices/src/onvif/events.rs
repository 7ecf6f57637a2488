//! The event service: pull-point subscriptions to the camera's motion detector.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use jiff::SignedDuration;
use parking_lot::Mutex;
use roxmltree::Node;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::{Firmware, OnvifQuirk, element};

pub const EVENTS: &str = "http://www.onvif.org/ver10/events/wsdl";
pub const PATH: &str = "/onvif/events";
const NOTIFICATION: &str = "http://docs.oasis-open.org/wsn/b-2";
const ADDRESSING: &str = "http://www.w3.org/2005/08/addressing";
const MOST_SUBSCRIPTIONS: usize = 8;
const MOST_QUEUED: usize = 100;
const USUAL_LEASE: Duration = Duration::from_secs(60);
const LONGEST_TIME: Duration = Duration::from_secs(3600);

/// The motion detector, and who has subscribed to it.
#[derive(Default)]
pub struct Detector {
    state: Mutex<State>,
    changed: Notify,
    subscriptions_made: AtomicU32,
}

#[derive(Default)]
struct State {
    sees_motion: bool,
    subscriptions: HashMap<u32, Subscription>,
}

struct Subscription {
    ends: Instant,
    /// Each with its `PropertyOperation`.
    queue: Vec<(&'static str, bool)>,
}

impl Detector {
    pub fn set(&self, sees_motion: bool) {
        let mut state = self.state.lock();
        state.sees_motion = sees_motion;
        for it in state.subscriptions.values_mut().filter(|it| it.queue.len() < MOST_QUEUED) {
            it.queue.push(("Changed", sees_motion));
        }
        self.changed.notify_waiters();
    }

    pub fn subscriptions(&self) -> usize {
        self.state.lock().subscriptions.len()
    }

    /// As at a restart.
    pub fn forget_subscriptions(&self) {
        self.state.lock().subscriptions.clear();
        self.changed.notify_waiters();
    }

    fn subscribe(&self, lease: Duration) -> Result<u32, &'static str> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.subscriptions.retain(|_, it| it.ends > now);
        if state.subscriptions.len() >= MOST_SUBSCRIPTIONS {
            return Err("SubscribeCreationFailed");
        }
        let (id, queue) = (
            self.subscriptions_made.fetch_add(1, Relaxed),
            vec![("Initialized", state.sees_motion)],
        );
        state.subscriptions.insert(id, Subscription { ends: now + lease, queue });
        Ok(id)
    }

    fn with<T>(
        &self,
        id: u32,
        work: impl FnOnce(&mut Subscription) -> T,
    ) -> Result<T, &'static str> {
        let mut state = self.state.lock();
        let live = state.subscriptions.get_mut(&id).filter(|it| it.ends > Instant::now());
        live.map(work).ok_or("ResourceUnknown")
    }

    async fn pull(
        &self,
        id: u32,
        wait: Duration,
    ) -> Result<Vec<(&'static str, bool)>, &'static str> {
        let changed = self.changed.notified();
        if self.with(id, |it| it.queue.is_empty())? {
            _ = timeout(wait, changed).await;
        }
        self.with(id, |it| std::mem::take(&mut it.queue))
    }
}

/// The content of the answer, or the subcode of a fault.
pub async fn answer(
    camera: &Firmware,
    path: &str,
    request: Node<'_, '_>,
) -> Result<String, &'static str> {
    let (namespace, name) =
        (request.tag_name().namespace().unwrap_or_default(), request.tag_name().name());
    let length = |name| {
        let text = element(request, namespace, name).and_then(|it| it.text());
        let length = text.and_then(|it| it.parse::<SignedDuration>().ok());
        length.map_or(USUAL_LEASE, |it| it.unsigned_abs().min(LONGEST_TIME))
    };
    let times = |prefix: &str, lease: Duration| {
        let (now, end) = (camera.now(), camera.now() + lease);
        format!(
            "<{prefix}:CurrentTime>{now}</{prefix}:CurrentTime>\
             <{prefix}:TerminationTime>{end}</{prefix}:TerminationTime>"
        )
    };
    let detector = &camera.state.detector;
    let id = path.strip_prefix(PATH).and_then(|it| it.strip_prefix('-')?.parse().ok());
    let content = match (namespace, name, id) {
        (EVENTS, "CreatePullPointSubscription", None) => {
            let lease = length("InitialTerminationTime");
            let address = format!("{}{PATH}-{}", camera.origin(None), detector.subscribe(lease)?);
            format!(
                "<m:SubscriptionReference><a:Address xmlns:a=\"{ADDRESSING}\">{address}</a:Address>\
                 </m:SubscriptionReference>{}",
                times("n", lease)
            )
        }
        (EVENTS, "PullMessages", Some(id)) => {
            let changes = detector.pull(id, length("Timeout")).await?;
            let lease = detector.with(id, |it| it.ends - Instant::now())?;
            let messages = changes.into_iter().map(|change| notifications(camera, change));
            times("m", lease) + &messages.collect::<String>()
        }
        (EVENTS, "SetSynchronizationPoint", Some(_)) => String::new(),
        (NOTIFICATION, "Renew", Some(id)) => {
            let lease = length("TerminationTime");
            detector.with(id, |it| it.ends = Instant::now() + lease)?;
            format!("<n:TerminationTime>{}</n:TerminationTime>", camera.now() + lease)
        }
        (NOTIFICATION, "Unsubscribe", Some(id)) => {
            detector.state.lock().subscriptions.remove(&id).ok_or("ResourceUnknown")?;
            String::new()
        }
        _ => return Err("ActionNotSupported"),
    };
    Ok(format!(
        r#"<m:{name}Response xmlns:m="{namespace}" xmlns:n="{NOTIFICATION}">{content}</m:{name}Response>"#
    ))
}

fn notifications(camera: &Firmware, (operation, sees_motion): (&str, bool)) -> String {
    let notification = |topic: &str, item: &str| {
        format!(
            "<n:NotificationMessage><n:Topic xmlns:tns1=\"http://www.onvif.org/ver10/topics\" \
             Dialect=\"http://www.onvif.org/ver10/tev/topicExpression/ConcreteSet\">tns1:{topic}</n:Topic>\
             <n:Message><tt:Message UtcTime=\"{}\" PropertyOperation=\"{operation}\">\
             <tt:Source><tt:SimpleItem Name=\"Source\" Value=\"video\"/></tt:Source>\
             <tt:Data><tt:SimpleItem Name=\"{item}\" Value=\"{sees_motion}\"/></tt:Data>\
             </tt:Message></n:Message></n:NotificationMessage>",
            camera.now()
        )
    };
    let cell = notification("RuleEngine/CellMotionDetector/Motion", "IsMotion");
    match camera.has(OnvifQuirk::RepeatedMotion) {
        true => cell.repeat(2) + &notification("VideoSource/MotionAlarm", "State"),
        false => cell,
    }
}
