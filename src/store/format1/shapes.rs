//! Format 1 as plain data. It was the engine's own types, stored by their names. Fields that can be
//! worked out again are left out here, and skipped when read.
//!
//! A few small types are still stored as they were then, and are taken from where they live now.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap as Map;
use serde::Deserialize;
use serde::de::IgnoredAny;
use transom_sdk::{Interval, Reading, Schema, Text, Timestamp, Type, Value};

use crate::campus::placement::Part;
use crate::catalog::{Bridge, Retention};
use crate::ddl::DeploymentStatus;
use crate::engine::saved::{
    Admission, Call, CallId, CallResult, CallShape, Caller, Change, Choice, Decision, DecisionId,
    Finished, Health, InstantInput, OnFailure, Owner, QueryId, Sender, Service, Stage, Target,
};
use crate::engine::{AttemptId, RemoteBatch, RemoteRow, Route, Row, RunKey, Stamp, WallClock};
use crate::expr::calendar::Hours;
use crate::plan::{AnalyticFunction, CallSite, Combination};
use crate::sql::ast::ObjectKind;
use crate::store::entry::{Answer, read_answer, read_readings};

pub type Batch = Vec<(Row, i64)>;
pub type Bag = Map<Row, i64>;
pub type Key = (ObjectKind, Text);

#[derive(Deserialize)]
pub struct Engine {
    pub catalog: Catalog,
    pub now: Stamp,
    pub clock: WallClock,
    pub tables: Map<Text, Table>,
    pub queries: Map<QueryId, Query>,
    pub named_queries: Map<Text, Result<QueryId, Text>>,
    pub manual_calls: Map<QueryId, Vec<Text>>,
    pub services: Services,
    pub dispatcher: Dispatcher,
    pub decisions: Decisions,
    pub evaluator: Evaluator,
    pub last_serial: u64,
    pub census: Option<Timestamp>,
    pub grace: Option<Timestamp>,
    pub deeds: Deeds,
    #[serde(default)]
    pub campus: Campus,
}

#[derive(Deserialize)]
pub struct Catalog {
    pub entries: BTreeMap<Key, Entry>,
}

#[derive(Deserialize)]
pub struct Entry {
    pub kind: ObjectKind,
    pub name: Text,
    pub definition: String,
    pub is_from_file: bool,
    pub uses: Vec<Key>,
    pub object: Object,
}

#[derive(Deserialize)]
pub enum Object {
    Relation(Relation),
    Interface(IgnoredAny),
    Function(IgnoredAny),
    Discovery(IgnoredAny),
    Link,
    Node(IgnoredAny),
}

#[derive(Deserialize)]
pub struct Relation {
    pub kind: RelationKind,
    pub retention: Option<Retention>,
    pub is_fixed: bool,
}

#[derive(Deserialize)]
pub enum RelationKind {
    Stored {
        defaults: Vec<Option<Expr>>,
        time_by: Option<(usize, Duration)>,
        event: Option<(Text, Text)>,
    },
    Virtual {
        interface: Text,
    },
    Query {},
    System,
}

#[derive(Deserialize)]
pub struct Deeds {
    pub done: BTreeSet<[u8; 32]>,
    pub fills: BTreeMap<Key, Vec<[u8; 32]>>,
    pub judged: BTreeSet<Text>,
}

#[derive(Deserialize)]
pub struct Evaluator {
    pub env: Env,
}

#[derive(Deserialize)]
pub struct Env {
    pub zone: Option<String>,
    pub arrivals: i64,
}

#[derive(Deserialize)]
pub struct Table {
    pub schema: Arc<Schema>,
    pub contents: Contents,
}

#[derive(Deserialize)]
pub enum Contents {
    Keyed { rows: Map<Row, Row> },
    Unkeyed(Bag),
    Stream { rows: Vec<Row>, count: i64, is_full: bool },
}

#[derive(Deserialize)]
pub struct Services {
    pub known: BTreeMap<Text, Service>,
    pub verdicts: BTreeMap<Text, Admission>,
}

#[derive(Deserialize)]
pub struct Decisions {
    pub records: BTreeMap<DecisionId, Decision>,
}

#[derive(Deserialize)]
pub struct Dispatcher {
    pub lag: Duration,
    pub key_prefix: Text,
    pub last_id: i64,
    pub calls: Map<CallId, Call>,
    pub attempts: Map<AttemptId, Attempt>,
    pub lanes: Map<Text, Lane>,
}

#[derive(Deserialize)]
pub struct Attempt {
    pub service: Text,
    pub call: Option<CallId>,
    pub is_probe: bool,
    pub sent: Timestamp,
    pub timeout: Timestamp,
}

#[derive(Deserialize)]
pub struct Lane {
    pub is_open: bool,
    pub concurrency: usize,
    pub is_paused: bool,
    pub health: Health,
    /// Functions, then actions.
    pub in_flight: [BTreeSet<AttemptId>; 2],
    pub cache: Cache,
}

#[derive(Deserialize)]
pub struct Cache {
    pub answers: Map<Target, (Timestamp, Arc<[Row]>)>,
}

#[derive(Default, Deserialize)]
pub struct Campus {
    pub members: BTreeMap<QueryId, Member>,
    pub deployments_made: u64,
}

#[derive(Deserialize)]
pub struct Member {
    pub query: Text,
    pub deployment: Text,
    pub node: Text,
    pub inlets: Vec<Inlet>,
    pub duty: Duty,
    pub key_prefix: Text,
}

#[derive(Deserialize)]
pub struct Inlet {
    pub bridge: Bridge,
    pub senders: BTreeMap<Text, Sender>,
}

#[derive(Deserialize)]
pub enum Duty {
    Send {
        bridge: Bridge,
        rows: VecDeque<RemoteRow>,
        oldest: u64,
        kept: BTreeMap<Text, u64>,
        full_since: Option<Timestamp>,
    },
    Manage {
        parts: Vec<Part>,
        is_complete: bool,
        obstacle: Option<Text>,
    },
}

#[derive(Deserialize)]
pub struct Query {
    pub circuit: Circuit,
    pub destination: Destination,
    pub feed: Feed,
    pub gauge: Gauge,
}

#[derive(Deserialize)]
pub enum Destination {
    Table { name: Text, is_stale: bool },
    Answer(Vec<Text>),
}

#[derive(Deserialize)]
pub struct Gauge {
    pub rows: i64,
    pub errors: i64,
    pub max_state: usize,
}

#[derive(Deserialize)]
pub struct Feed {
    pub sources: Vec<Source>,
    pub lateness: Duration,
    pub schedule: Option<Schedule>,
    pub start: Start,
    pub waiting: BTreeMap<Stamp, InstantInput>,
    #[serde(default)]
    pub frontiers: Vec<(Text, Timestamp)>,
}

#[derive(Deserialize)]
pub struct Source {
    pub node: usize,
    pub relation: Text,
    pub reading: SourceReading,
}

#[derive(PartialEq, Deserialize)]
pub enum SourceReading {
    Table,
    Stream,
    History,
}

#[derive(Deserialize)]
pub struct Schedule {
    pub hours: Hours,
    pub is_closed: bool,
    pub next_change: Option<Timestamp>,
}

#[derive(Deserialize)]
pub enum Start {
    Unloaded,
    Loaded(Vec<(usize, Batch)>),
    Running,
}

#[derive(Deserialize)]
pub struct Circuit {
    pub caller: Caller,
    pub nodes: Vec<Node>,
    pub strikes: Map<CallSite, usize>,
    pub runs: BTreeMap<RunKey, Run>,
    pub latest: Option<Stamp>,
    pub finished: Vec<Finished>,
    pub inheritance: Inheritance,
    pub is_ordered: bool,
}

#[derive(Deserialize)]
pub struct Inheritance {
    pub actions: Map<Target, Vec<CallId>>,
    pub endings: Map<CallId, CallResult>,
    pub until: Timestamp,
}

#[derive(Deserialize)]
pub struct Node {
    pub work: Work,
    pub inputs: Vec<usize>,
    pub is_per_run: bool,
}

#[derive(Deserialize)]
pub enum Work {
    Operator(Box<Operator>),
    Gate { throttle: usize, key: Vec<usize> },
}

#[derive(Deserialize)]
pub struct Run {
    pub owner: Owner,
    pub slots: Vec<Slot>,
    pub ledger: Ledger,
    pub account: Account,
    pub is_closed: bool,
    pub was_closed: bool,
    pub is_revised: bool,
    pub output: Option<Batch>,
}

#[derive(Deserialize)]
pub struct Slot {
    pub inbox: [Batch; 2],
    pub own_operator: Option<Box<Operator>>,
    pub must_step: bool,
    pub has_stepped: bool,
    pub seen_answers: usize,
    pub is_settled: bool,
    pub is_past: bool,
}

#[derive(Deserialize)]
pub struct Ledger {
    pub answers: Vec<(CallId, CallResult)>,
    pub shared: Map<Target, CallId>,
    pub spare: Map<(CallSite, Target), Vec<CallId>>,
    pub closed: BTreeSet<(CallSite, Row)>,
}

#[derive(Deserialize)]
pub struct Account {
    pub event: Vec<Change>,
    pub causes: Vec<DecisionId>,
    pub prospects: BTreeMap<CallSite, BTreeMap<Row, Stage>>,
    pub closed: BTreeSet<Row>,
    pub has_many_groups: bool,
    pub was_braked: bool,
}

#[derive(Deserialize)]
pub enum Operator {
    Concat(IgnoredAny),
    Filter(Expr),
    Project(Vec<Expr>),
    Unnest {
        array: Expr,
        keeps_empty: bool,
    },
    /// Its rows, until it has given them.
    Constant(Batch),
    Clock {
        dial: Dial,
        shown: Option<Row>,
        next_change: Option<Timestamp>,
    },
    Ticks {
        grid: Grid,
        next: Option<Timestamp>,
    },
    NowWindow {
        rows: Batch,
        leaving: Option<Stamp>,
    },
    RangeWindow {
        range: Interval,
        rows: Vec<(Timestamp, Row, i64)>,
    },
    SlidingWindow {
        range: Interval,
        slide: Grid,
        rows: Vec<(Timestamp, Row, i64)>,
        shown: usize,
        next: Option<Timestamp>,
    },
    RowsWindow {
        key: Vec<usize>,
        size: usize,
        slide: usize,
        idle: Option<Interval>,
        partitions: Map<Row, RowsPartition>,
    },
    ValueWindow {
        key: Vec<usize>,
        column: usize,
        range: Value,
        partitions: Map<Row, Map<Value, Batch>>,
    },
    SessionWindow {
        key: Vec<usize>,
        gap: Interval,
        bursts: Map<Row, Burst>,
    },
    UnboundedWindow(Bag),
    BatchWindow {
        key: Vec<usize>,
        on: Option<usize>,
        size: Value,
        slide: Value,
        partitions: Map<Row, BatchPartition>,
    },
    Join {
        matcher: Matcher,
        keeps_unmatched: [bool; 2],
        indexes: [Map<Row, Map<Row, JoinEntry>>; 2],
    },
    Lookup {
        matcher: Matcher,
        keeps_unmatched: bool,
        index: Map<Row, Bag>,
        recent: Option<Recent>,
    },
    Aggregate {
        key: Vec<usize>,
        aggregates: Vec<Aggregate>,
        is_total: bool,
        groups: Map<Row, Group>,
    },
    Top {
        key: Vec<usize>,
        order: Vec<SortKey>,
        choice: Choice,
        groups: Map<Row, TopGroup>,
    },
    Combine {
        combination: Combination,
        counts: Map<Row, [i64; 2]>,
    },
    Over {
        function: AnalyticFunction,
        arguments: Vec<Expr>,
        key: Vec<usize>,
        memory: Map<Row, Value>,
    },
    Held {
        period: Interval,
        holds: Holds,
    },
    Throttle {
        period: Interval,
        key: Vec<usize>,
        passes: Map<Row, Vec<Pass>>,
    },
    Sort {
        order: Vec<SortKey>,
        nets: bool,
    },
    Changes(Changes),
    Snapshots(Bag),
    Invoke {
        call: Arc<CallShape>,
        standing: Map<Row, Vec<CallId>>,
    },
    Bind {
        on_failure: OnFailure,
        bound: Map<CallId, Bound>,
    },
    Strike {
        key: Vec<usize>,
        candidates: Map<Row, Bag>,
        struck: Bag,
    },
    Pad {
        left_width: usize,
        padding: Row,
        counts: Map<Row, [i64; 2]>,
    },
}

#[derive(Deserialize)]
pub enum Dial {
    During(Hours),
    Today(Grid),
    WindowStart(Grid, Interval),
    WindowEnd(Grid),
}

/// In nanoseconds, unless in months.
#[derive(Deserialize)]
pub enum Grid {
    Daily(i128),
    Elapsed(i128),
    Wall(WallStep),
}

#[derive(Deserialize)]
pub enum WallStep {
    Nanos(i128),
    Months(i128),
}

#[derive(Deserialize)]
pub struct RowsPartition {
    pub shown: Vec<Row>,
    pub waiting: Vec<Row>,
    pub forget_at: Option<Timestamp>,
}

#[derive(Deserialize)]
pub struct Burst {
    pub rows: Batch,
    pub ends: Option<Timestamp>,
}

#[derive(Deserialize)]
pub struct BatchPartition {
    pub count: i64,
    pub complete: Option<i64>,
    pub rows: Vec<(Row, i64, i64)>,
}

#[derive(Deserialize)]
pub struct Matcher {
    pub keys: Vec<KeyPart>,
    pub residual: Option<Expr>,
    pub widths: [usize; 2],
}

#[derive(Deserialize)]
pub struct KeyPart {
    pub sides: [Expr; 2],
    pub null_matches: bool,
}

#[derive(Deserialize)]
pub struct JoinEntry {
    pub copies: i64,
}

#[derive(Deserialize)]
pub struct Recent {
    pub by_key: Map<Row, Vec<(RunKey, Row, i64)>>,
}

#[derive(Deserialize)]
pub struct Group {
    pub rows: i64,
    pub accumulators: Vec<Accumulator>,
}

#[derive(Deserialize)]
pub struct TopGroup {
    pub ranked: Map<Ranked, i64>,
    pub shown: Batch,
}

#[derive(PartialEq, Eq, Hash, Deserialize)]
pub struct Ranked {
    pub row: Row,
}

#[derive(Deserialize)]
pub enum Holds {
    OfRows(Map<Row, Copies>),
    OfKeys(Vec<usize>, Map<Row, Members>),
}

#[derive(Deserialize)]
pub struct Copies {
    pub shown: i64,
    pub waiting: Vec<(Timestamp, i64)>,
}

#[derive(Deserialize)]
pub struct Members {
    pub rows: Bag,
    pub timer: Option<Timestamp>,
}

#[derive(Deserialize)]
pub struct Pass {
    pub run: RunKey,
    pub until: Timestamp,
    pub row: Option<Row>,
}

#[derive(Deserialize)]
pub enum Changes {
    Insertions,
    Deletions,
}

#[derive(Deserialize)]
pub struct Bound {
    pub rows: Bag,
    pub ending: Option<CallResult>,
}

#[derive(Deserialize)]
pub enum Expr {
    Column(usize),
    Literal(Value),
    Now,
    Arrival,
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    Compare(Comparison, Box<Expr>, Box<Expr>),
    Cast(Box<Expr>, Type),
    Coalesce(Vec<Expr>),
    Case(Vec<(Expr, Expr)>, Box<Expr>),
    Call((Text, Vec<Accepts>), Vec<Expr>),
}

#[derive(Deserialize)]
pub enum Comparison {
    Eq,
    AsLong,
    NotEq,
    Less,
    LessOrEq,
    Greater,
    GreaterOrEq,
    Same,
}

#[derive(Deserialize)]
pub enum Accepts {
    Only(Type),
    Bytes,
    Any,
    Alike,
}

#[derive(Deserialize)]
pub struct SortKey {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Deserialize)]
pub struct Aggregate {
    /// In camel case.
    pub kind: String,
    pub argument: Expr,
    pub input: Type,
    pub parameter: Option<Expr>,
    pub is_distinct: bool,
    pub order: Vec<SortKey>,
    pub filter: Option<Expr>,
    pub only_grows: bool,
}

#[derive(Deserialize)]
pub enum Accumulator {
    Sums { count: i64, total: Total },
    Extremes(Map<Value, i64>),
    Sequence(Map<Item, i64>),
    Percentile { lower: Half, upper: Half },
    TimeWeighted { readings: Map<Item, i64> },
    Distinct(Map<Value, i64>, IgnoredAny),
    Subtotal { integer_count: i64, integers: i128, float_count: i64, floats: Exact, misfits: i64 },
}

#[derive(Deserialize)]
pub enum Total {
    Unwanted,
    Trues(i64),
    Integers(i128),
    Floats(Exact),
    Intervals { months: i128, days: i128, nanos: i128 },
    Moments { sum: Exact, squares: Exact },
}

#[derive(Deserialize)]
pub struct Exact {
    pub lowest: i32,
    pub digits: Vec<i32>,
}

#[derive(Deserialize)]
pub struct Half {
    pub values: Map<Value, i64>,
}

#[derive(PartialEq, Eq, Hash, Deserialize)]
pub struct Item {
    pub order: Vec<SortValue>,
    pub value: Value,
    pub separator: Value,
}

#[derive(PartialEq, Eq, Hash, Deserialize)]
pub struct SortValue {
    pub value: Value,
}

/// An entry of the journal.
#[derive(Deserialize)]
pub enum Step {
    Begin(Timestamp),
    Input(Input),
    Statement(String),
    Refresh(Text),
    HoldCalls,
    Acted(u32),
}

#[derive(Deserialize)]
pub enum Input {
    Write {
        table: Text,
        #[serde(deserialize_with = "read_readings")]
        readings: Vec<Reading>,
    },
    Problem {
        source: Text,
        message: String,
    },
    ServiceFound {
        name: Text,
        interface: Text,
        discovery: Option<Text>,
        address: Text,
        attributes: Vec<(Text, Value)>,
        rival: Option<Text>,
    },
    ServiceLost {
        name: Text,
    },
    Presence {
        name: Text,
        is_present: bool,
    },
    Event {
        service: Text,
        event: Text,
        values: Vec<Value>,
    },
    Answer {
        attempt: AttemptId,
        #[serde(deserialize_with = "read_answer")]
        result: Answer,
    },
    Campus(News),
}

#[derive(Deserialize)]
pub enum News {
    Parcel(Route, RemoteBatch),
    Kept(Route, u64),
    Deployment { id: Text, fate: DeploymentStatus },
    Nodes(Vec<Row>),
}
