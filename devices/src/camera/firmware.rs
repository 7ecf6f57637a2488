//! What the camera does, whichever protocol it is called by.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep_until};

use super::CameraConfig;
use super::head::Head;
use crate::scene::{Aim, Frame};
use crate::web::{Answer, Ask, Content, Media, Method, Signal, Site};

const LINKS: &str = concat!(
    r#"</checkCoverage>;rt="camera.coverage";ct=50,</checkCost>;rt="camera.cost";ct=50,"#,
    r#"</takePhoto>;rt="camera.photo";ct=22,</tampered>;rt="camera.tamper";ct=50;obs"#
);
/// A place is in the picture if the head points this close to it, in degrees.
const IN_VIEW: f64 = 1.0;
/// How many photos are kept, in case their keys come again.
const KEYS_KEPT: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Function {
    CheckCoverage,
    CheckCost,
    TakePhoto,
}

impl Function {
    fn named(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "checkcoverage" => Some(Self::CheckCoverage),
            "checkcost" => Some(Self::CheckCost),
            "takephoto" => Some(Self::TakePhoto),
            _ => None,
        }
    }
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
    tampered: Signal,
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
            tampered: Signal::new("tampered", Content::json(json!({ "level": 0.0 }))),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn pan(&self) -> f64 {
        self.head.lock().aim(Instant::now()).pan
    }

    pub fn photos_taken(&self) -> u64 {
        self.photos_taken.load(Ordering::Relaxed)
    }

    pub fn tamper(&self, level: f64) {
        self.tampered.raise(Content::json(json!({ "level": level })));
    }

    async fn call(&self, function: Function, body: &[u8], key: Option<&str>) -> Answer {
        let target = match serde_json::from_slice(body) {
            Ok(Inputs { target }) => target.unwrap_or_default(),
            Err(why) => return Answer::BadRequest(format!(r#"expected {{"target":"…"}}: {why}"#)),
        };
        let aim = self.places.iter().find(|(place, _)| *place == target).map(|(_, aim)| *aim);
        match (function, aim) {
            (Function::CheckCoverage, _) => Answer::json(json!({ "status": aim.is_some() })),
            (_, None) => Answer::BadRequest(format!("{} does not cover `{target}`", self.name)),
            (Function::CheckCost, Some(aim)) => {
                let time = self.head.lock().time_to(aim, Instant::now());
                Answer::json(json!({ "seconds": time.as_millis() as f64 / 1000.0 }))
            }
            (Function::TakePhoto, Some(aim)) => {
                self.photo_for(key, aim).get_or_init(|| self.take_photo(aim)).await.clone()
            }
        }
    }

    /// Where the photo goes: the same place as before, if the order is a repeat.
    fn photo_for(&self, key: Option<&str>, target: Aim) -> Arc<OnceCell<Answer>> {
        let Some(key) = key else { return Arc::default() };
        let mut orders = self.orders.lock();
        if let Some(order) = orders.iter().find(|o| o.key == key && o.target == target) {
            return order.photo.clone();
        }
        let photo = Arc::<OnceCell<_>>::default();
        orders.push_front(Order { key: key.into(), target, photo: photo.clone() });
        orders.truncate(KEYS_KEPT);
        photo
    }

    async fn take_photo(&self, target: Aim) -> Answer {
        let settled = self.head.lock().turn(target, Instant::now());
        sleep_until(settled).await;
        let frame = self.expose();
        match tokio::task::spawn_blocking(move || frame.jpeg()).await {
            Ok(Ok(jpeg)) => Answer::Content(Content(Media::JPEG, jpeg)),
            Ok(Err(why)) => Answer::Fault(why.to_string()),
            Err(why) => Answer::Fault(why.to_string()),
        }
    }

    /// Fires the shutter. It knows only where the head points, not where it was meant to.
    fn expose(&self) -> Frame {
        let aim = self.head.lock().aim(Instant::now());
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

impl Site for Firmware {
    fn links(&self) -> String {
        LINKS.into()
    }

    fn signal(&self) -> &Signal {
        &self.tampered
    }

    async fn answer(&self, ask: &Ask) -> Answer {
        match (Function::named(&ask.path), ask.method) {
            (Some(function), Method::Post) => {
                self.call(function, &ask.body, ask.key.as_deref()).await
            }
            (Some(_), _) => Answer::MethodNotAllowed,
            (None, Method::Get) if ask.path.is_empty() => {
                Answer::Content(Content(Media::TEXT, "A simulated pan/tilt camera\n".into()))
            }
            (None, _) => Answer::NotFound,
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
        camera.call(function, body.as_bytes(), key).await
    }

    async fn photograph(camera: &Firmware, place: &str) -> Option<String> {
        let Answer::Content(Content(_, jpeg)) =
            call(camera, Function::TakePhoto, place, None).await
        else {
            panic!("no photo of {place}")
        };
        place_shown(&jpeg)
    }

    #[tokio::test]
    async fn photos_in_turn_are_right_and_leave_the_head_there() {
        let camera = camera(12_000.0);
        let at_rest = Answer::json(json!({ "seconds": 0.001 }));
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
        assert_eq!(covers, Answer::json(json!({ "status": false })));
        let photo = call(&camera, Function::TakePhoto, "moon", None).await;
        assert_eq!(photo, Answer::BadRequest("camera-2 does not cover `moon`".into()));
    }
}
