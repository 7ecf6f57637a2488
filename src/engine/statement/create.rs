//! Carries out `CREATE` and `DROP`.

use transom_sdk::Text;

use super::define::{Creation, Work};
use crate::catalog::system::QUERIES;
use crate::catalog::{Entry, Key, Kind, Object, Relation, Role, fold_case};
use crate::engine::services::Provenance;
use crate::engine::table::Table;
use crate::engine::{Engine, Output};
use crate::sql::ast::ObjectKind;

/// The interface whose services give a relation its rows, in lower case.
fn followed_interface(relation: &Relation) -> Option<Text> {
    match &relation.kind {
        Kind::Virtual(table) => Some(fold_case(&table.interface)),
        Kind::Stored { event, .. } => event.as_ref().map(|(interface, _)| fold_case(interface)),
        _ => None,
    }
}

impl Engine {
    pub(super) fn create(&mut self, Creation { entry, work }: Creation) {
        let key = Key::new(entry.kind, &entry.name);
        let (name, kind) = (key.name(), entry.kind);
        let old = self.catalog.remove(&key);
        old.iter().for_each(|old| self.disconnect_object(old));
        if let Object::Relation(relation) = &entry.object {
            let keeps_rows = matches!(old.map(|old| old.object), Some(Object::Relation(old)) if old.can_become(relation));
            self.create_table(name, relation, keeps_rows, kind == ObjectKind::Query);
        }
        self.catalog.insert(entry);
        match work {
            Work::Nothing => {}
            Work::Query(launch) => self.start_continuous(name, *launch),
            Work::Service(service) => {
                self.services.known.insert(name.clone(), *service);
                let is_connected = !self.driving.is_disconnected;
                self.update_service(name, |service| service.is_reachable = is_connected);
            }
        }
    }

    fn create_table(
        &mut self,
        name: &Text,
        relation: &Relation,
        keeps_rows: bool,
        is_result: bool,
    ) {
        match self.tables.get_mut(name).filter(|_| keeps_rows) {
            Some(table) => table.redefine(relation),
            None => {
                self.drop_table(name);
                let watchers = usize::from(is_result && self.driving.watches_queries);
                self.tables.insert(name.clone(), Table::new(relation));
                self.tables[name].watchers = watchers;
            }
        }
        let Some(interface) = followed_interface(relation) else { return };
        let services = self
            .services
            .known
            .iter()
            .filter(|(_, service)| fold_case(&service.interface) == interface);
        for service in services.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.update_virtual_row(name, &service);
        }
        self.services.followers.entry(interface).or_default().push(name.clone());
    }

    pub(super) fn drop_object(&mut self, key: &Key) {
        let Some(entry) = self.catalog.remove(key) else { return };
        self.disconnect_object(&entry);
        if let Object::Relation(_) = entry.object {
            self.drop_table(key.name());
        }
        if entry.kind == ObjectKind::Query {
            if let Some(Ok(id)) = self.named_queries.remove(key.name()) {
                self.remove_query(id);
            }
            self.table_to_change(QUERIES)
                .into_iter()
                .for_each(|table| table.delete(&[entry.name.clone().into()]));
        }
    }

    fn drop_table(&mut self, name: &Text) {
        if let Some(table) = self.tables.swap_remove(name) {
            self.emit(Output::Dropped { relation: table.schema.name.clone() });
        }
    }

    /// Cuts what ties an object that is going to the outside.
    fn disconnect_object(&mut self, entry: &Entry) {
        let name = fold_case(&entry.name);
        let mut forget_services =
            |is_its: &dyn Fn(&Text, &crate::engine::services::Service) -> bool| {
                let its: Vec<_> = self
                    .services
                    .known
                    .iter()
                    .filter(|(key, service)| is_its(key, service))
                    .map(|(key, _)| key.clone())
                    .collect();
                its.iter().for_each(|key| self.forget_service(key));
            };
        let role = match (entry.kind, &entry.object) {
            (ObjectKind::Sink, _) => Some(Role::Sink),
            (ObjectKind::Service, _) => {
                forget_services(&|key, _| *key == name);
                Some(Role::Service)
            }
            (ObjectKind::Discovery, _) => {
                forget_services(
                    &|_, service| matches!(&service.provenance, Provenance::Discovered { by, .. } if fold_case(by) == name),
                );
                Some(Role::Discovery)
            }
            (ObjectKind::Interface, _) => {
                forget_services(&|_, service| service.interface == entry.name);
                None
            }
            (_, Object::Relation(relation)) => {
                if let Some(followers) = followed_interface(relation)
                    .and_then(|interface| self.services.followers.get_mut(&interface))
                {
                    followers.retain(|follower| *follower != name);
                }
                matches!(relation.kind, Kind::Stored { has_source: true, .. })
                    .then_some(Role::Source)
            }
            _ => None,
        };
        role.into_iter()
            .for_each(|role| self.emit(Output::Disconnect { role, name: entry.name.clone() }));
    }
}
