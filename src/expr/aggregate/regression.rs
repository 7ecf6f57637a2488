use transom_sdk::Value;

use super::exact::Exact;
use super::sums::finite;
use crate::expr::outcome::Outcome;

/// The totals that give the least-squares line through some points.
#[derive(Debug, Clone, Default)]
pub struct Regression {
    count: i64,
    /// Σx, Σy, Σx² and Σxy.
    sums: [Exact; 4],
}

impl Regression {
    pub fn add(&mut self, y: &Value, x: &Value, weight: i64) {
        let (&Value::Float(y), &Value::Float(x)) = (y, x) else { return };
        let ([xs, ys, squares, products], weighted) = (&mut self.sums, Exact::multiple(x, weight));
        xs.add(x, weight);
        ys.add(y, weight);
        squares.add_product(&weighted, &Exact::multiple(x, 1));
        products.add_product(&weighted, &Exact::multiple(y, 1));
        self.count = self.count.wrapping_add(weight);
    }

    /// (n Σxy − Σx Σy) / (n Σx² − Σx Σx). Both are exact, so a large x such as a time loses nothing.
    pub fn slope(&self) -> Outcome<Value> {
        let ([xs, ys, squares, products], mut negated) = (&self.sums, Exact::default());
        negated.add_product(xs, &(-1).into());
        let [rise, run] = [(products, ys), (squares, xs)].map(|(products, sum)| {
            let mut spread = Exact::default();
            spread.add_product(products, &i128::from(self.count).into());
            spread.add_product(&negated, sum);
            spread.divided_by(1)
        });
        if run == 0.0 { Ok(Value::Null) } else { finite(run).and(finite(rise / run)) }
    }

    pub fn save(&self, save: &mut dyn FnMut(Vec<Value>, i64)) {
        save(self.sums.iter().map(Exact::save).collect(), self.count);
    }

    /// Adds saved totals, `weight` times.
    pub fn merge(&mut self, saved: &[Value], count: i64, weight: i64) {
        for (sum, more) in self.sums.iter_mut().zip(saved.iter().filter_map(Exact::restore)) {
            sum.add_product(&more, &i128::from(weight).into());
        }
        self.count = self.count.wrapping_add(count.wrapping_mul(weight));
    }
}
