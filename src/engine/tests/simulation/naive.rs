//! What a query gives when every device tells the truth, worked out from scratch.

use transom_sdk::Value;

use super::device::{PAGER, covers, photo, price, receipt};
use super::history::{FIRST_TARIFF, Job, Millis};
use super::query::{Choice, HOLD, QUIET, Query, RANGE, Source, THROTTLE};
use super::record::{Record, Scene};

/// A row of a result. It has no camera if a `LEFT JOIN` found none.
#[derive(Debug, Clone, Copy)]
pub struct Served {
    pub job: Job,
    pub camera: Option<usize>,
    candidates: usize,
}

impl Served {
    pub fn row(&self, query: &Query) -> Vec<Value> {
        let id = self.job.id;
        let mut row = vec![
            id.into(),
            self.camera.map(|camera| camera as i64).into(),
            self.camera.map(|camera| photo(camera, id)).into(),
        ];
        row.extend(query.pages.then(|| receipt(id).into()));
        let shows_count = query.has(|collapse| collapse.shows_count);
        row.extend(shows_count.then(|| (self.candidates as i64).into()));
        row
    }

    fn rank(&self) -> (i64, Option<usize>, i64) {
        let price = self.camera.map_or(i64::MAX, |camera| price(camera, self.job.place));
        (price, self.camera, self.job.id)
    }
}

/// Whether the conditions let `camera` shoot for `job`.
pub fn is_eligible(query: &Query, job: Job, camera: usize, scene: &Scene) -> bool {
    let tariff = if query.source == Source::Events { scene.tariff } else { FIRST_TARIFF };
    camera != PAGER
        && job.level > QUIET
        && (!query.asks_coverage || covers(camera, job.place))
        && (!query.joins_tariff || tariff[price(camera, job.place) as usize])
}

/// The cameras that could shoot for `job`, best first.
pub fn candidates(query: &Query, job: Job, scene: &Scene) -> Vec<usize> {
    let mut cameras = scene.present.clone();
    cameras.retain(|camera| is_eligible(query, job, *camera, scene));
    cameras.sort_by_key(|camera| price(*camera, job.place));
    cameras
}

fn serve(query: &Query, jobs: impl Iterator<Item = Job>, scene: &Scene) -> Vec<Served> {
    let mut served = Vec::new();
    for job in jobs.filter(|job| job.level > QUIET) {
        let mut cameras: Vec<_> = candidates(query, job, scene).into_iter().map(Some).collect();
        cameras.extend((query.is_left_join && cameras.is_empty()).then_some(None));
        let candidates = cameras.len();
        if let Some(collapse) = query.collapse() {
            cameras.truncate(if collapse.needs_rival && candidates < 2 { 0 } else { collapse.top });
        }
        served.extend(cameras.into_iter().map(|camera| Served { job, camera, candidates }));
    }
    if let Choice::Limit(limit) = query.choice {
        served.sort_by_key(Served::rank);
        served.truncate(limit);
    }
    served.sort_by_key(|served| (served.job.id, served.camera.is_none(), served.camera));
    served
}

/// The stream that an event-driven query makes of the events from `since` on.
pub fn stream(query: &Query, record: &Record, since: Millis) -> Vec<Served> {
    let mut stream: Vec<Served> = Vec::new();
    for scene in record.scenes.iter().filter(|scene| scene.at >= since && query.is_open(scene.at)) {
        for served in serve(query, scene.motion.iter().copied(), scene) {
            let blocks = |earlier: &Served| {
                earlier.job.place == served.job.place
                    && scene.at < Job::arose(earlier.job.id) + THROTTLE
            };
            if !query.is_throttled || !stream.iter().any(blocks) {
                stream.push(served);
            }
        }
    }
    stream
}

/// The rows that stand at `at` in the result of any other query.
pub fn table(query: &Query, record: &Record, at: Millis) -> Vec<Served> {
    let scene = record.scene_at(at);
    let mut jobs = scene.wanted.clone();
    if query.source == Source::Window {
        let is_in = |scene: &&Scene| (at - RANGE + 1..=at).contains(&scene.at);
        let scenes = record.scenes.iter().filter(is_in).filter(|scene| query.is_open(scene.at));
        jobs = scenes.flat_map(|scene| scene.motion.clone()).collect();
    }
    jobs.retain(|job| query.is_open(at) && (!query.is_held() || Job::arose(job.id) + HOLD <= at));
    serve(query, jobs.into_iter(), scene)
}
