//! What the camera does, whichever protocol it is called by.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use serde::Deserialize;
use serde_json::json;
use tokio::sync::{OnceCell, broadcast, watch};
use tokio::time::{Instant, sleep_until};

use super::CameraConfig;
use super::head::Head;
use crate::lock;
use crate::scene::{Aim, Frame};

/// A place is in the picture if the head points this close to it, in degrees.
const IN_VIEW: f64 = 1.0;
/// How many photos are kept, in case their keys come again.
const KEYS_KEPT: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Working,
    Hung,
    Unplugged,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Function {
    CheckCoverage,
    CheckCost,
    TakePhoto,
}

impl Function {
    pub fn named(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "checkcoverage" => Some(Self::CheckCoverage),
            "checkcost" => Some(Self::CheckCost),
            "takephoto" => Some(Self::TakePhoto),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    Json(String),
    Jpeg(Vec<u8>),
    BadRequest(String),
    Fault(String),
}

#[derive(Deserialize)]
struct Inputs {
    target: Option<String>,
}

/// A photo that was asked for under a key.
struct Order {
    key: String,
    target: Aim,
    photo: Arc<OnceCell<Answer>>,
}

pub struct Firmware {
    name: String,
    places: Vec<(String, Aim)>,
    head: Mutex<Head>,
    orders: Mutex<VecDeque<Order>>,
    photos_taken: AtomicU64,
    condition: watch::Sender<Condition>,
    tamperings: broadcast::Sender<String>,
}

impl Firmware {
    pub fn new(config: &CameraConfig) -> Self {
        let places: Vec<_> =
            config.places.iter().map(|place| (place.clone(), Aim::at(place, config.id))).collect();
        let rest = places.first().map_or(Aim { pan: 0.0, tilt: 0.0 }, |(_, aim)| *aim);
        Self {
            name: config.name.clone(),
            places,
            head: Mutex::new(Head::new(rest, config.speed)),
            orders: Mutex::default(),
            photos_taken: AtomicU64::new(0),
            condition: watch::Sender::new(Condition::Working),
            tamperings: broadcast::Sender::new(256),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn photos_taken(&self) -> u64 {
        self.photos_taken.load(Ordering::Relaxed)
    }

    pub fn condition(&self) -> watch::Receiver<Condition> {
        self.condition.subscribe()
    }

    /// Changes the condition, and returns the one before.
    pub fn enter(&self, condition: Condition) -> Condition {
        self.condition.send_replace(condition)
    }

    pub fn tamper(&self, level: f64) {
        if *self.condition.borrow() == Condition::Working {
            _ = self.tamperings.send(json!({ "level": level }).to_string());
        }
    }

    /// The state of `tampered`, and its events from now on, as JSON.
    pub fn tamperings(&self) -> (String, broadcast::Receiver<String>) {
        (json!({ "level": 0.0 }).to_string(), self.tamperings.subscribe())
    }

    /// Does a call. If the camera stops working before the end, there is no answer.
    pub async fn call(&self, function: Function, body: &[u8], key: Option<&str>) -> Option<Answer> {
        let mut condition = self.condition();
        tokio::select! {
            biased;
            _ = condition.wait_for(|condition| *condition != Condition::Working) => None,
            answer = self.answer(function, body, key) => Some(answer),
        }
    }

    async fn answer(&self, function: Function, body: &[u8], key: Option<&str>) -> Answer {
        let target = match serde_json::from_slice(body) {
            Ok(Inputs { target }) => target.unwrap_or_default(),
            Err(why) => return Answer::BadRequest(format!(r#"expected {{"target":"…"}}: {why}"#)),
        };
        let aim = self.places.iter().find(|(place, _)| *place == target).map(|(_, aim)| *aim);
        match (function, aim) {
            (Function::CheckCoverage, _) => {
                Answer::Json(json!({ "status": aim.is_some() }).to_string())
            }
            (_, None) => Answer::BadRequest(format!("{} does not cover `{target}`", self.name)),
            (Function::CheckCost, Some(aim)) => {
                let time = lock(&self.head).time_to(aim, Instant::now());
                Answer::Json(json!({ "seconds": time.as_millis() as f64 / 1000.0 }).to_string())
            }
            (Function::TakePhoto, Some(aim)) => {
                self.photo_for(key, aim).get_or_init(|| self.take_photo(aim)).await.clone()
            }
        }
    }

    /// Where the photo goes: the same place as before, if the order is a repeat.
    fn photo_for(&self, key: Option<&str>, target: Aim) -> Arc<OnceCell<Answer>> {
        let Some(key) = key else { return Arc::default() };
        let mut orders = lock(&self.orders);
        if let Some(order) = orders.iter().find(|o| o.key == key && o.target == target) {
            return order.photo.clone();
        }
        let photo = Arc::<OnceCell<_>>::default();
        orders.push_front(Order { key: key.into(), target, photo: photo.clone() });
        orders.truncate(KEYS_KEPT);
        photo
    }

    async fn take_photo(&self, target: Aim) -> Answer {
        let settled = lock(&self.head).turn(target, Instant::now());
        sleep_until(settled).await;
        let frame = self.expose();
        match tokio::task::spawn_blocking(move || frame.jpeg()).await {
            Ok(Ok(jpeg)) => Answer::Jpeg(jpeg),
            Ok(Err(why)) => Answer::Fault(why.to_string()),
            Err(why) => Answer::Fault(why.to_string()),
        }
    }

    /// Fires the shutter. It knows only where the head points, not where it was meant to.
    fn expose(&self) -> Frame {
        let aim = lock(&self.head).aim(Instant::now());
        let offsets = self.places.iter().map(|(place, at)| (place, aim.degrees_to(*at)));
        let nearest = offsets.min_by(|(_, a), (_, b)| a.total_cmp(b));
        Frame {
            place: nearest.filter(|(_, off)| *off <= IN_VIEW).map(|(place, _)| place.clone()),
            camera: self.name.clone(),
            number: self.photos_taken.fetch_add(1, Ordering::Relaxed) + 1,
            aim,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{PLACES, place_shown};

    fn camera(speed: f64) -> Firmware {
        Firmware::new(&CameraConfig { speed, ..CameraConfig::new(2, PLACES) })
    }

    async fn call(camera: &Firmware, function: Function, place: &str, key: Option<&str>) -> Answer {
        let body = json!({ "target": place }).to_string();
        camera.call(function, body.as_bytes(), key).await.unwrap()
    }

    async fn photograph(camera: &Firmware, place: &str) -> Option<String> {
        let Answer::Jpeg(jpeg) = call(camera, Function::TakePhoto, place, None).await else {
            panic!("no photo of {place}")
        };
        place_shown(&jpeg)
    }

    #[tokio::test]
    async fn photos_in_turn_are_right_and_leave_the_head_there() {
        let camera = camera(12_000.0);
        let at_rest = Answer::Json(r#"{"seconds":0.001}"#.into());
        for place in ["vault", "yard", "hall"] {
            assert_ne!(call(&camera, Function::CheckCost, place, None).await, at_rest);
            assert_eq!(photograph(&camera, place).await.as_deref(), Some(place));
            assert_eq!(call(&camera, Function::CheckCost, place, None).await, at_rest);
        }
    }

    #[tokio::test]
    async fn a_photo_that_is_overtaken_shows_the_wrong_place() {
        let camera = camera(1000.0);
        let (first, second) =
            tokio::join!(photograph(&camera, "yard"), photograph(&camera, "hall"));
        assert_ne!(first.as_deref(), Some("yard"));
        assert_eq!(second.as_deref(), Some("hall"));
    }

    #[tokio::test]
    async fn a_repeated_key_gets_the_same_photo() {
        let camera = camera(f64::INFINITY);
        let first = call(&camera, Function::TakePhoto, "hall", Some("k")).await;
        assert_eq!(call(&camera, Function::TakePhoto, "hall", Some("k")).await, first);
        assert_ne!(call(&camera, Function::TakePhoto, "hall", Some("l")).await, first);
        assert_eq!(camera.photos_taken(), 2);
    }

    #[tokio::test]
    async fn a_place_out_of_sight_is_refused() {
        let camera = camera(100.0);
        let covers = call(&camera, Function::CheckCoverage, "moon", None).await;
        assert_eq!(covers, Answer::Json(r#"{"status":false}"#.into()));
        let photo = call(&camera, Function::TakePhoto, "moon", None).await;
        assert_eq!(photo, Answer::BadRequest("camera-2 does not cover `moon`".into()));
    }
}
