//! Which device has which service name.
//!
//! A service is admitted by its name, and a name is made of the id that the device gives itself.
//! Ids can clash: by default, ESPHome's have no part that is the node's own. So a name stays with
//! the device that had it first, across restarts, and any other is named after its config's topic.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use transom_sdk::{Error, Text};

use super::device::{Device, Origin};

const FILE: &str = "mqtt-names.json";
/// A device that comes after so many others is named after its topic.
const MOST_NAMES: usize = 65_536;

/// Shared by all discoveries, as service names are.
#[derive(Default)]
pub struct Names {
    /// By the name in lower case. Nobody gets a name that several devices claimed at once.
    owners: BTreeMap<String, Option<Origin>>,
    is_loaded: bool,
    is_changed: bool,
}

impl Names {
    /// Reads what earlier runs saved, unless that has been done.
    pub async fn load(&mut self, folder: &Path) -> Result<(), Error> {
        if std::mem::replace(&mut self.is_loaded, true) {
            return Ok(());
        }
        let file = folder.join(FILE);
        let owners = match tokio::fs::read(&file).await {
            Err(why) if why.kind() == ErrorKind::NotFound => return Ok(()),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        self.owners =
            owners.map_err(|why| Error::new(format!("cannot read {}: {why}", file.display())))?;
        Ok(())
    }

    /// Saves the owners if they have changed.
    pub async fn save(&mut self, folder: &Path) -> Result<(), Error> {
        if !self.is_changed {
            return Ok(());
        }
        let file = folder.join(FILE);
        let written =
            async { crate::file::replace(&file, &serde_json::to_vec(&self.owners)?).await };
        written
            .await
            .map_err(|why| Error::new(format!("cannot write {}: {why}", file.display())))?;
        self.is_changed = false;
        Ok(())
    }

    /// Names all the devices that implement `interface`. One device may well fit several.
    pub fn assign<'a>(
        &mut self,
        interface: &str,
        devices: impl IntoIterator<Item = &'a Device>,
    ) -> BTreeMap<Text, &'a Device> {
        let name = |id: &str| format!("{id}/{interface}");
        let mut claims = BTreeMap::<_, Vec<&Device>>::new();
        for device in devices {
            let claimants = claims.entry(name(&device.id).to_lowercase()).or_default();
            // One entity may be described twice, as while it moves to a config of its device's.
            if !claimants.iter().any(|other| other.is_wired_like(device)) {
                claimants.push(device);
            }
        }
        let mut named = BTreeMap::new();
        for (key, claimants) in claims {
            let owner = self.owner(key, &claimants);
            for device in claimants {
                let id = match &device.origin {
                    Some(origin) if Some(origin) != owner.as_ref() => &origin.path,
                    _ => &device.id,
                };
                named.insert(name(id).into(), device);
            }
        }
        named
    }

    fn owner(&mut self, key: String, claimants: &[&Device]) -> Option<Origin> {
        let origins: Vec<_> = claimants.iter().filter_map(|it| it.origin.as_ref()).collect();
        let only = |is_it: &dyn Fn(&Origin) -> bool| {
            let mut found = origins.iter().filter(|origin| is_it(origin));
            found.next().filter(|_| found.next().is_none()).map(|&origin| origin.clone())
        };
        let owner = match self.owners.get(&key) {
            None if origins.is_empty() || self.owners.len() >= MOST_NAMES => return None,
            None => only(&|_| true),
            Some(None) => return None,
            // A board that is replaced keeps its topic, and one that is renamed its hardware.
            Some(Some(old)) => Some(
                only(&|new| new.path == old.path)
                    .or_else(|| only(&|new| new.hardware == old.hardware))?,
            ),
        };
        self.is_changed |= self.owners.insert(key, owner.clone()).as_ref() != Some(&owner);
        owner
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use transom_sdk::Zone;

    use super::super::home_assistant;
    use super::*;

    /// The names that the relays of these nodes get, each with its node. A node is a name and a MAC.
    fn assign(names: &mut Names, nodes: &[(&str, &str)]) -> Vec<String> {
        let relays = nodes.iter().flat_map(|(node, mac)| {
            let config = json!({ "uniq_id": "ESP", "cmd_t": node, "dev": { "ids": mac } });
            home_assistant::devices(&format!("switch/{node}/r/config"), &config, &Zone::UTC)
                .unwrap()
        });
        let relays: Vec<_> = relays.flatten().collect();
        let named = names.assign("i", &relays);
        named.iter().map(|(name, device)| format!("{name} {}", device.topic())).collect()
    }

    #[tokio::test]
    async fn a_name_stays_with_its_first_device_across_runs() {
        let (folder, mut names) = (tempfile::tempdir().unwrap(), Names::default());
        assert_eq!(assign(&mut names, &[("lobby", "1")]), ["ESP/i lobby"]);
        names.save(folder.path()).await.unwrap();

        let mut names = Names::default();
        names.load(folder.path()).await.unwrap();
        assert_eq!(assign(&mut names, &[("boiler", "2")]), ["switch/boiler/r/i boiler"]);
        let both = assign(&mut names, &[("boiler", "2"), ("lobby", "1")]);
        assert_eq!(both, ["ESP/i lobby", "switch/boiler/r/i boiler"]);
    }

    #[test]
    fn a_name_follows_a_node_that_is_renamed_or_replaced() {
        let mut names = Names::default();
        for (node, mac) in [("lobby", "1"), ("hall", "1"), ("hall", "2")] {
            assert_eq!(assign(&mut names, &[(node, mac)]), [format!("ESP/i {node}")]);
        }
    }

    #[test]
    fn a_name_that_two_claim_at_once_goes_to_neither() {
        let mut names = Names::default();
        let both = assign(&mut names, &[("a", "1"), ("b", "2")]);
        assert_eq!(both, ["switch/a/r/i a", "switch/b/r/i b"]);
        assert_eq!(assign(&mut names, &[("b", "2")]), ["switch/b/r/i b"]);
    }
}
