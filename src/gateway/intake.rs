//! What the driver does with a source's reports: messages, each counted once, and outages.

use transom_sdk::{Message, Outage, Text};

use super::driver::Driver;
use super::port::{Layout, SourceEvent};
use super::renames::former_name;
use super::sources;
use crate::catalog::fold_case;
use crate::engine::Input;
use crate::sql::ast::ObjectKind;

impl Driver {
    /// `event` is from the source that was called `from` and had this `layout`, before any edits.
    pub(super) fn handle_source(&mut self, from: &Text, layout: &Layout, event: SourceEvent) {
        let Layout { schema, key, .. } = layout.latest();
        let source = schema.name.clone();
        match event {
            SourceEvent::Message(message) => {
                if self.journal.receipts.admit(key, &message, layout.checksum) {
                    self.take_message(from, layout, message);
                }
            }
            SourceEvent::Confirmed(before) => {
                if let Some(forgotten) = self.journal.receipts.confirm(key, before) {
                    self.instant(|driver| driver.journal.forget_receipts(forgotten));
                }
            }
            SourceEvent::Interrupted(Outage { reason, silence, is_queued, .. }) => {
                if !self.instance.engine.is_interrupted(key) {
                    self.instant(|driver| {
                        let since = driver.instance.engine.now().saturating_sub(silence);
                        let reason = reason.to_string().into();
                        _ = driver.admit(Input::Outage { source, since, reason, is_queued });
                    });
                }
            }
            // A gateway that is stopping takes no more messages.
            SourceEvent::Ready if self.shared.status.is_stopping() => {}
            SourceEvent::Ready => self.end_outage(source),
        }
    }

    fn take_message(&mut self, from: &Text, layout: &Layout, message: Message) {
        let Message { readings, problems, is_queued, .. } = message;
        let write =
            (!readings.is_empty()).then(|| sources::write(layout, readings, &self.shared.zone));
        let queued = is_queued.then(|| Input::Queued { source: layout.latest().key.clone() });
        let problems = problems
            .iter()
            .map(|why| Input::Problem { source: from.clone(), message: why.to_string() });
        self.feed(from, queued.into_iter().chain(write).chain(problems));
    }

    pub(super) fn end_outage(&mut self, source: Text) {
        if self.instance.engine.is_interrupted(&source) {
            self.feed("gateway", [Input::Resumed { source }]);
        }
    }

    /// A source is starting, and has the receipts of any that it was renamed from.
    pub(super) fn inherit_receipts(&mut self, name: &str) {
        let former = former_name(self.instance.catalog(), ObjectKind::Stream, name);
        if former.is_some_and(|it| self.journal.receipts.hand_over(&it, Some(&fold_case(name)))) {
            self.journal.checkpoint();
        }
    }

    /// A source was dropped with its rows, so to one of the same name all will be news.
    pub(super) fn drop_receipts(&mut self, name: &str) {
        if self.journal.receipts.hand_over(&fold_case(name), None) {
            self.journal.checkpoint();
        }
    }
}
