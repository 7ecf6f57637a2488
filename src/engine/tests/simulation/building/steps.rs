//! Does what a history says to the engine, and to the building's own picture of itself.

use transom_sdk::{Reading, Value};

use super::Building;
use crate::ddl::Reply;
use crate::engine::Input;
use crate::engine::tests::simulation::device::{self, PAGER};
use crate::engine::tests::simulation::history::{Job, Step};

impl Building<'_> {
    pub fn take(&mut self, step: &Step) {
        let values = |job: &Job| [job.id, job.place, job.level, 0].map(Value::from);
        match *step {
            Step::Motion(ref jobs) => {
                jobs.iter().for_each(|job| self.rig.insert("motion", &values(job)[..3]));
                self.scene.motion.clone_from(jobs);
            }
            Step::Want(job) => {
                self.rig.insert("wanted", &values(&job));
                self.scene.wanted.retain(|other| other.place != job.place);
                self.scene.wanted.push(job);
            }
            Step::Unwant { place } if self.scene.wanted.iter().any(|job| job.place == place) => {
                let readings = vec![Reading::Deletion(vec![None, Some(place.into()), None, None])];
                self.rig
                    .instance
                    .engine
                    .handle(Input::Write { table: "wanted".into(), readings })
                    .unwrap();
                self.scene.wanted.retain(|job| job.place != place);
            }
            Step::Unwant { .. } => {}
            Step::Annotate => _ = self.rig.run("UPDATE wanted SET note = note + 1"),
            Step::Tariff { price, is_allowed } => {
                self.rig.insert("tariff", &[(price as i64).into(), is_allowed.into()]);
                self.scene.tariff[price] = is_allowed;
            }
            Step::Call(device, job) => self.call_by_hand(device, job),
            Step::Replace(query) => {
                self.rig.run(&self.history.queries[query].statement(self.history.policy.is_cached));
            }
            Step::Drop(query) => _ = self.rig.run(&format!("DROP QUERY q{query}")),
            Step::Arrive(device) => self.announce(device),
            Step::Leave(device) => {
                let name = device::name(device).into();
                self.rig.instance.engine.handle(Input::ServiceLost { name }).unwrap();
                (self.devices[device].is_here, self.devices[device].silences) = (false, 0);
            }
            Step::Admit(device) if self.devices[device].is_admitted => {}
            Step::Admit(device) => {
                self.rig.run(&format!("ADMIT SERVICE d{device}"));
                self.devices[device].is_admitted = true;
            }
            Step::Revoke(device) => {
                self.rig.run(&format!("REVOKE SERVICE d{device}"));
                (self.devices[device].is_admitted, self.devices[device].silences) = (false, 0);
            }
            Step::Turn(device, mood) => self.devices[device].mood = mood,
        }
    }

    /// A device that is here already says nothing, so a hung one must be found well by probing.
    fn announce(&mut self, device: usize) {
        if std::mem::replace(&mut self.devices[device].is_here, true) {
            return;
        }
        let (interface, discovery) =
            if device == PAGER { ("beeper", "beepers") } else { ("lens", "lenses") };
        let found = Input::ServiceFound {
            name: device::name(device).into(),
            interface: interface.into(),
            discovery: Some(discovery.into()),
            address: "here".into(),
            attributes: vec![("id".into(), (device as i64).into())],
            rival: None,
            identity: None,
        };
        self.rig.instance.engine.handle(found).unwrap();
    }

    fn call_by_hand(&mut self, device: usize, Job { id, place, .. }: Job) {
        let reply = self.rig.try_run(&format!("CALL d{device}.shoot('hand', {id}, {place})"));
        let is_present = self.devices[device].is_present();
        self.complain_unless(reply.is_ok() == is_present, "CALL was wrong about who is present");
        if let Ok(Reply::Later(ticket)) = reply {
            self.tickets.insert(ticket);
        }
    }
}
