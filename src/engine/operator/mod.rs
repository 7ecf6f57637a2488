//! Operators over weighted rows, one a file.
//!
//! An operator is given the changes of its inputs at one instant and answers with the changes of
//! its output. Its work follows those changes, never its state.

pub mod aggregate;
pub mod bind;
pub mod clock;
pub mod combine;
mod context;
pub mod emit;
pub mod held;
pub mod invoke;
pub mod join;
pub mod lookup;
pub mod over;
pub mod pad;
pub mod rowwise;
pub mod strike;
pub mod throttle;
pub mod top;
pub mod window;

pub use context::{CallLedger, Closure, Context, Evaluator, Moment};
use serde::{Deserialize, Serialize};

use super::batch::Batch;
use super::time::Stamp;

/// The changes of an operator's first and second input.
pub type Inputs = [Batch; 2];

pub trait Operator {
    /// Takes the changes at the context's instant, and everything that is due by then.
    fn step(&mut self, inputs: Inputs, cx: &mut Context<'_>) -> Batch;

    /// When it must next step even without input.
    fn deadline(&self) -> Option<Stamp> {
        None
    }

    /// Whether its deadlines recur for ever, so that those missed in a jump of the clock are skipped.
    fn recurs(&self) -> bool {
        false
    }

    /// Whether more of this instant's output will come when calls end.
    fn is_waiting(&self) -> bool {
        false
    }
}

/// An enum and not a trait object, so that a circuit can be copied, sized and saved.
macro_rules! any_operator {
    ($($variant:ident($operator:ty)),* $(,)?) => {
        #[derive(Debug, Clone, Serialize, Deserialize)]
        pub enum AnyOperator {
            $($variant($operator)),*
        }

        $(impl From<$operator> for AnyOperator {
            fn from(operator: $operator) -> Self {
                Self::$variant(operator)
            }
        })*

        impl Operator for AnyOperator {
            fn step(&mut self, inputs: Inputs, cx: &mut Context<'_>) -> Batch {
                match self { $(Self::$variant(operator) => operator.step(inputs, cx)),* }
            }

            fn deadline(&self) -> Option<Stamp> {
                match self { $(Self::$variant(operator) => operator.deadline()),* }
            }

            fn recurs(&self) -> bool {
                match self { $(Self::$variant(operator) => operator.recurs()),* }
            }

            fn is_waiting(&self) -> bool {
                match self { $(Self::$variant(operator) => operator.is_waiting()),* }
            }
        }
    };
}

any_operator! {
    Concat(rowwise::Concat),
    Filter(rowwise::Filter),
    Project(rowwise::Project),
    Unnest(rowwise::Unnest),
    Constant(clock::Constant),
    Clock(clock::Clock),
    Ticks(clock::Ticks),
    NowWindow(window::Now),
    RangeWindow(window::Range),
    SlidingWindow(window::Sliding),
    RowsWindow(window::Rows),
    ValueWindow(window::ByValue),
    SessionWindow(window::Session),
    UnboundedWindow(window::UntilStop),
    Join(join::Join),
    Lookup(lookup::Lookup),
    Aggregate(aggregate::Aggregation),
    Top(top::Top),
    Combine(combine::Combine),
    Over(over::Over),
    Held(held::Held),
    Throttle(throttle::Throttle),
    Sort(emit::Sort),
    Changes(emit::Changes),
    Snapshots(emit::Snapshots),
    Invoke(invoke::Invoke),
    Bind(bind::Bind),
    Strike(strike::Strike),
    Pad(pad::Pad),
    BatchWindow(window::Batches),
}
