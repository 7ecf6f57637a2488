//! Checkpoints that hold up neither the engine nor the commits that alarms wait for.
//!
//! The engine's thread takes a copy of the instance, and marks that place in the journal. Another
//! thread encodes the copy. Its parts then go to the disk one with each commit, and with the last it
//! takes the place of the earlier checkpoint, and of the journal up to the mark.

use std::sync::Arc;
use std::time::Instant;

use super::buffer::{CheckpointId, Part};
use super::codec;
use super::sealing::SealingKey;
use super::shared::Store;
use crate::ddl::Instance;
use crate::ddl::saved::{Checkpoint, Receipts};
use crate::sql::ast::ObjectKind;

/// The size of a part before it is compressed.
const PART_BYTES: usize = 256 << 10;

/// The work of making a checkpoint out of a copy of the instance.
pub struct Encoding {
    pub(super) id: CheckpointId,
    pub(super) instance: Instance,
    pub(super) receipts: Vec<Receipts>,
    pub(super) key: Arc<SealingKey>,
    pub(super) store: Store,
}

/// An instance as it is stored.
pub fn encode(instance: &Instance, receipts: Vec<Receipts>, key: &SealingKey) -> Vec<u8> {
    use ObjectKind::{Discovery, Node, Service, Sink, Stream, Table};
    let mut checkpoint = Checkpoint { receipts, ..instance.save() };
    for definition in &mut checkpoint.definitions {
        if matches!(definition.kind, Discovery | Node | Service | Sink | Stream | Table) {
            definition.sql = key.seal(std::mem::take(&mut definition.sql));
        }
    }
    codec::encode(&checkpoint)
}

impl Encoding {
    /// It takes time in proportion to the state, on any thread.
    pub fn run(self) {
        let (Self { id, instance, receipts, key, store }, started) = (self, Instant::now());
        let bytes = encode(&instance, receipts, &key);
        drop(instance);
        let packed: Vec<_> = bytes.chunks(PART_BYTES).map(codec::pack).collect();
        let (count, whole_bytes) =
            (packed.len() as i64, packed.iter().map(|it| it.len() as u64).sum());
        let part =
            |(number, packed)| Part { number, is_last: number + 1 == count, packed, whole_bytes };
        let parts = (0..).zip(packed).map(part).collect();
        let mut state = store.state();
        state.checkpoint_cost = (bytes.len(), started.elapsed());
        if let Some(pending) = state.buffer.pending.as_mut().filter(|it| it.id == id) {
            pending.parts = parts;
            store.commit_by(&mut state, Instant::now());
        }
    }
}
