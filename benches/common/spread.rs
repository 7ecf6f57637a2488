use std::fmt;

/// One figure from each round, shown as the median, the least and the most.
pub struct Spread(Vec<f64>);

impl FromIterator<f64> for Spread {
    fn from_iter<I: IntoIterator<Item = f64>>(rounds: I) -> Self {
        let mut figures = Vec::from_iter(rounds);
        figures.sort_by(f64::total_cmp);
        Self(figures)
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Some(least), Some(most)) = (self.0.first(), self.0.last()) else { return f.pad("-") };
        let median = self.0[self.0.len() / 2];
        let digits = [1.0, 10.0].iter().filter(|bound| median < **bound).count();
        f.pad(&format!("{median:.digits$} ({least:.digits$} to {most:.digits$})"))
    }
}
