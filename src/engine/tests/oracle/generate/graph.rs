//! Graphs in AQL. They have no model, and each of their streams has the elements `a`, `b` and `c`.

use super::Generator;
use crate::engine::tests::oracle::case::{LATE, RELATIONS};

/// What one operator of a graph may be called.
pub const CHOSEN: &str = "chosen";

const PREDICATES: [&str; 4] = ["b > 0", "a = 1", "c <> 1 || b < 2", "b + c < 6"];
const PARTITIONS: [&str; 4] = ["", ", partition = a", ", partition = a", ", partition = b"];

impl Generator {
    /// `sources : operators`
    pub fn graph(&mut self, depth: u8) -> String {
        let (input, predicate) = (self.source(depth), self.pick(&PREDICATES));
        let partition = self.pick(&PARTITIONS);
        let pair = "Map(a = $1.a, b = $1.b, c = $2.c)";
        let (operators, tail) = match self.rng.u8(..11) {
            0 => (format!("{input} : Filter({predicate})"), "Map(a = b, b = a, c)"),
            1 => (format!("{input} : Filter(b <> previous(b){partition})"), ""),
            2 => (format!("{input} : Map(a, b = previous(b), c = enumerate(){partition})"), ""),
            3..=5 => {
                let (window, group) = (self.graph_window(), self.pick(&["", ", group = a"]));
                let sums = format!("x = sum(b), y = count(*), z = max(c){group}");
                let operators = match self.rng.bool() {
                    true => format!("{input} : Aggregate({sums}, window = [{window}])"),
                    false => format!("{input}[{window}] : Filter({predicate}), Aggregate({sums})"),
                };
                let is_keyed = !group.is_empty() || window.ends_with("partition a");
                (
                    operators,
                    if is_keyed { "Map(a, b = x, c = y)" } else { "Map(a = z, b = x, c = y)" },
                )
            }
            6 => {
                let (other, key) = (self.source(depth), self.pick(&["a", "a", "b"]));
                let [left, right] = [self.graph_window(), self.graph_window()];
                let join = format!("Join($1.a = $2.{key}, window2 = [{right}])");
                (format!("{input}[{left}], {other} : $1.Filter({predicate}), {join}"), pair)
            }
            7 => (format!("{input}, {} : Union()", self.source(depth)), ""),
            8 => {
                let (other, partition) = (self.source(depth), partition.trim_start_matches(','));
                (format!("{input}, {other} : Merge({partition})"), pair)
            }
            9 => (format!("{input} : Split({predicate}), #2.Map(*, c = enumerate()), Union()"), ""),
            _ => (
                format!("{input}, TIME : Merge()"),
                "Map(a, b, c = CAST(extract(second FROM TIME) AS INTEGER))",
            ),
        };
        let is_chosen = self.aliases == 0 && self.rng.bool();
        self.aliases += usize::from(is_chosen);
        let name = if is_chosen { format!(" AS {CHOSEN}") } else { String::new() };
        format!("{operators}{name}, {tail}")
    }

    fn source(&mut self, depth: u8) -> String {
        if depth > 0 && !self.one_in(4) {
            return format!("({})", self.graph(depth - 1));
        }
        let stream = if self.one_in(15) { LATE } else { self.rng.usize(LATE - 2..LATE) };
        self.inputs.push(stream);
        if stream == LATE { "(late : Map(a, b, c))" } else { RELATIONS[stream] }.to_owned()
    }

    fn graph_window(&mut self) -> String {
        let extent = self.pick(&[
            "size 2",
            "size 3 slide 1",
            "size 2 slide 3",
            "size 3s",
            "size 4s slide 2s",
            "size 2 on c",
            "size 2 on c slide 1",
        ]);
        format!("{extent}{}", self.pick(&["", " partition a", " partition a", " partition b"]))
    }
}
