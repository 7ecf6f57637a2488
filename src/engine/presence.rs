//! Keeps virtual tables, `sys.services` and the dispatcher in step as services come and go.

use transom_sdk::{Column, Text, Value};

use super::decision::object;
use super::services::{Provenance, Service, Sighting, State, Verdict};
use super::{Engine, Refusal, Row};
use crate::catalog::system::SERVICES;
use crate::catalog::{Key, Kind, fold_case};
use crate::sql::ast::ObjectKind;

impl Engine {
    pub(super) fn found(
        &mut self,
        name: Text,
        interface: &str,
        discovery: Option<Text>,
        sighting: Sighting,
    ) -> Result<(), Refusal> {
        let interface = self
            .catalog
            .interface(interface)
            .ok_or_else(|| Refusal(format!("there is no service interface `{interface}`")))?;
        let interface = interface.signature.name.clone();
        // A stand-in is treated as the interface's discovery would treat the device that it stands for.
        let of_interface = Key::new(ObjectKind::Interface, &interface);
        let settings = match &discovery {
            Some(discovery) => self.catalog.discovery(discovery),
            None => self
                .catalog
                .users(&of_interface)
                .find_map(|entry| self.catalog.discovery(&entry.name)),
        };
        let provenance = discovery.map_or(Provenance::StandIn, |by| Provenance::Discovered {
            by,
            is_admitted: settings.is_some_and(|settings| settings.admits_all),
        });
        let (key, concurrency) =
            (fold_case(&name), settings.map_or(1, |settings| settings.concurrency));
        let is_same = |known: &Service| {
            known.interface == interface
                && known.name == name
                && (provenance == Provenance::StandIn || known.provenance == provenance)
        };
        match self.services.known.get(&key) {
            Some(known) if is_same(known) => {}
            Some(known)
                if known.is_reachable && !known.is_awaited && provenance != Provenance::StandIn =>
            {
                return Err(Refusal(format!(
                    "`{name}` is already the name of a service of `{}`",
                    known.interface
                )));
            }
            _ => {
                self.forget_service(&key);
                self.services.known.insert(
                    key.clone(),
                    Service::new(name.clone(), interface, provenance, concurrency),
                );
            }
        }
        self.note_rival(&key, &sighting);
        let now = self.now.time;
        self.update_service(&key, |service| {
            (service.sighting, service.last_seen) = (sighting, Some(now));
            (service.is_reachable, service.is_awaited) = (true, false);
            if !matches!(service.provenance, Provenance::Declared(_)) {
                service.concurrency = concurrency;
            }
        });
        self.dispatcher.probe_soon(&name);
        Ok(())
    }

    fn note_rival(&mut self, key: &Text, sighting: &Sighting) {
        let Some((rival, service)) = sighting.rival.as_ref().zip(self.services.known.get(key))
        else {
            return;
        };
        if let Some(Verdict::Admitted { pinned, .. }) = self.services.verdicts.get_mut(key) {
            pinned.get_or_insert_with(|| sighting.address.clone());
        }
        if service.sighting.rival != sighting.rival {
            let message = format!(
                "a second device at {rival} claims this name; calls still go to {}",
                sighting.address
            );
            self.report(service.name.clone(), message, false);
        }
    }

    /// One that was declared, or admitted by name, stays in `sys.services` as absent.
    pub(super) fn lost(&mut self, name: &str) {
        let key = fold_case(name);
        let is_declared = self
            .services
            .get(name)
            .is_some_and(|service| matches!(service.provenance, Provenance::Declared(_)));
        match is_declared
            || matches!(self.services.verdicts.get(&key), Some(Verdict::Admitted { .. }))
        {
            true => self.update_service(name, |service| {
                (service.is_reachable, service.is_awaited, service.sighting.rival) =
                    (false, false, None)
            }),
            false => self.forget_service(&key),
        }
    }

    pub(super) fn forget_service(&mut self, key: &Text) {
        self.update_service(key, |service| service.is_reachable = false);
        if let Some(service) = self.services.remove(key) {
            self.table_to_change(SERVICES)
                .into_iter()
                .for_each(|table| table.delete(&[service.name.clone().into()]));
        }
    }

    /// Changes a service, and then everything that follows from its state.
    pub(super) fn update_service(&mut self, name: &str, change: impl FnOnce(&mut Service)) {
        let key = fold_case(name);
        let Some(service) = self.services.known.get_mut(&key) else { return };
        change(service);
        self.has_lasting_change = true;
        service.state = service.judge(
            self.services.verdicts.get(&key),
            self.dispatcher.is_hung(&service.name),
            self.now.time,
        );
        match service.state {
            State::Present { .. } | State::Hung => {
                self.dispatcher.open_lane(&service.name, service.concurrency, service.is_awaited)
            }
            _ => self.dispatcher.close_lane(&service.name),
        }
        let interface = fold_case(&service.interface);
        self.services.file(&key);
        for table in self.services.followers.get(&interface).cloned().unwrap_or_default() {
            self.update_virtual_row(&table, &key);
        }
        self.show_service(&key);
    }

    /// Gives a service its row in `table` or takes it away, if that is a virtual table.
    pub(super) fn update_virtual_row(&mut self, table: &str, key: &Text) {
        let (Some(schema), Some(service)) = (
            self.tables.get(table).map(|table| table.schema.clone()),
            self.services.known.get(key),
        ) else {
            return;
        };
        let Some((_, plain)) = schema.columns.split_last().filter(|_| !schema.is_stream) else {
            return;
        };
        let (name, state) = (Value::from(service.name.clone()), service.state);
        let State::Present { since } = state else {
            let row: Row = plain.iter().map(|_| Value::Null).chain([name]).collect();
            return self.table_to_change(table).into_iter().for_each(|table| table.delete(&row));
        };
        let row: Row = self.fill(plain, key, &[]).into_iter().chain([name, since.into()]).collect();
        self.table_to_change(table).into_iter().for_each(|table| table.upsert(row.clone()));
    }

    /// Fills columns by name from `given`, then from a service's attributes. What does not fit is NULL.
    fn fill(&mut self, columns: &[Column], key: &Text, given: &[(Text, Value)]) -> Vec<Value> {
        let Some(service) = self.services.known.get(key) else { return Vec::new() };
        let (source, mut problems) = (service.name.clone(), Vec::new());
        let own_name = ("service".into(), Value::from(source.clone()));
        let mut fill = |column: &Column| {
            let mut offered = given
                .iter()
                .chain([&own_name])
                .chain(service.attributes(self.services.verdicts.get(key)));
            let (_, value) = offered.find(|(name, _)| name.eq_ignore_ascii_case(&column.name))?;
            value
                .convert(column.ty, self.zone())
                .inspect_err(|error| problems.push(format!("column `{}`: {error}", column.name)))
                .ok()
        };
        let values = columns.iter().map(|column| fill(column).unwrap_or_default()).collect();
        problems.into_iter().for_each(|problem| self.report(source.clone(), problem, false));
        values
    }

    /// Puts a service's event in the streams that gather it.
    pub(super) fn event(
        &mut self,
        name: &str,
        event: &str,
        values: &[Value],
    ) -> Result<(), Refusal> {
        let key = fold_case(name);
        let service = self
            .services
            .known
            .get(&key)
            .ok_or_else(|| Refusal(format!("there is no service `{name}`")))?;
        let mut events = self
            .catalog
            .interface(&service.interface)
            .into_iter()
            .flat_map(|interface| &interface.signature.events);
        let declared = events.find(|declared| declared.name.eq_ignore_ascii_case(event));
        let declared = declared
            .ok_or_else(|| Refusal(format!("`{}` has no event `{event}`", service.interface)))?;
        // A device that hangs on calls can still raise an alarm.
        if !matches!(service.state, State::Present { .. } | State::Hung) {
            return Ok(());
        }
        let fields: Vec<_> = declared
            .fields
            .iter()
            .map(|field| field.name.clone())
            .zip(values.iter().cloned())
            .collect();
        let followers =
            self.services.followers.get(&fold_case(&service.interface)).into_iter().flatten();
        let gathers = |kind: &Kind| matches!(kind, Kind::Stored { event: Some((_, gathered)), .. } if *gathered == declared.name);
        let streams: Vec<_> = followers
            .filter_map(|name| self.catalog.relation(name))
            .filter(|stream| gathers(&stream.kind))
            .map(|stream| stream.schema.clone())
            .collect();
        self.services.saw(name, self.now.time);
        for stream in streams {
            let row = self.fill(&stream.columns, &key, &fields).into_iter().map(Some).collect();
            if let Err(refusal) = self.write(&stream.name, vec![transom_sdk::Reading::Row(row)]) {
                self.report(name.into(), refusal.to_string(), false);
            }
        }
        Ok(())
    }

    pub(super) fn show_all_services(&mut self) {
        for key in self.services.names(|_| true) {
            self.show_service(&key);
        }
    }

    fn show_service(&mut self, key: &Text) {
        if let Some(row) = self.service_row(key) {
            self.table_to_change(SERVICES).into_iter().for_each(|table| table.upsert(row.clone()));
        }
    }

    pub(super) fn service_row(&self, key: &Text) -> Option<Row> {
        let service = self.services.known.get(key)?;
        let attributes = object(
            service
                .attributes(self.services.verdicts.get(key))
                .rev()
                .map(|(name, value)| (name, value)),
        );
        let (state, reason) = service.state.describe();
        let reason = reason.map(str::to_owned).or_else(|| {
            Some(format!("a second device at {} claims its name", service.sighting.rival.as_ref()?))
        });
        let address = Some(service.sighting.address.clone()).filter(|address| !address.is_empty());
        Some(Row::from([
            service.name.clone().into(),
            service.interface.clone().into(),
            state.into(),
            address.into(),
            attributes.into(),
            service.last_seen.into(),
            reason.into(),
        ]))
    }
}
