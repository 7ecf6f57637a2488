//! Carries out `CREATE` and `DROP`.

use transom_sdk::Text;

use super::define::{Creation, Work};
use crate::catalog::system::QUERIES;
use crate::catalog::{Entry, Key, Kind, Object, Relation, fold_case};
use crate::engine::services::{Provenance, Service};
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
        if self.catalog.get(&key).is_some_and(|old| old.kind != kind) {
            self.drop_object(&key);
        }
        let old = self.catalog.remove(&key);
        old.iter().for_each(|old| self.disconnect_object(old));
        match &entry.object {
            Object::Relation(relation) => {
                let keeps_rows = old.is_some_and(|old| old.can_become(&entry));
                self.create_table(name, relation, keeps_rows, kind == ObjectKind::Query);
            }
            Object::Discovery(_) => self.await_services(|service| is_found_by(service, name)),
            Object::Interface(_) => self.dispatcher.clear_caches(),
            Object::Function(_) | Object::Link | Object::Node(_) => {}
        }
        self.catalog.insert(entry);
        match work {
            Work::Nothing => {}
            Work::Query(launch) => self.start_continuous(name, *launch),
            Work::Service(service) => {
                self.forget_service(name);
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
        for service in self.services.names(|service| fold_case(&service.interface) == interface) {
            self.update_virtual_row(name, &service);
        }
        self.services.followers.entry(interface).or_default().push(name.clone());
    }

    pub(in crate::engine) fn drop_object(&mut self, key: &Key) {
        let Some(entry) = self.catalog.remove(key) else { return };
        self.disconnect_object(&entry);
        let orphans = self.services.names(|service| match entry.kind {
            ObjectKind::Service => service.name == entry.name,
            ObjectKind::Discovery => is_found_by(service, key.name()),
            ObjectKind::Interface => service.interface == entry.name,
            _ => false,
        });
        orphans.iter().for_each(|service| self.forget_service(service));
        if let Object::Relation(_) = entry.object {
            self.drop_table(key.name());
        }
        if entry.kind == ObjectKind::Query {
            if let Some(Ok(id)) = self.named_queries.swap_remove(key.name()) {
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

    /// Cuts what feeds an object that is going, or what it feeds.
    fn disconnect_object(&mut self, entry: &Entry) {
        if let Object::Relation(relation) = &entry.object
            && let Some(followers) = followed_interface(relation)
                .and_then(|interface| self.services.followers.get_mut(&interface))
        {
            followers.retain(|follower| *follower != fold_case(&entry.name));
        }
        if let Some(role) = entry.role() {
            self.emit(Output::Disconnect { role, name: entry.name.clone() });
        }
    }
}

fn is_found_by(service: &Service, discovery: &Text) -> bool {
    matches!(&service.provenance, Provenance::Discovered { by, .. } if fold_case(by) == *discovery)
}
