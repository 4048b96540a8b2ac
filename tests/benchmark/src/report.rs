//! Samples, and how ours compare with the best of the others.

use std::fmt;
use std::time::Instant;

#[derive(Clone, Default)]
pub(crate) struct Samples(pub(crate) Vec<f64>);

impl Samples {
    pub(crate) fn add_milliseconds_since(&mut self, start: Instant) {
        self.0.push(start.elapsed().as_secs_f64() * 1e3);
    }

    /// Adds the milliseconds that `work` takes.
    pub(crate) async fn time<T>(&mut self, work: impl Future<Output = T>) -> T {
        let start = Instant::now();
        let done = work.await;
        self.add_milliseconds_since(start);
        done
    }

    pub(crate) fn median(&self) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted.get(sorted.len() / 2).copied().unwrap_or(f64::NAN)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Target {
    fn best(self, others: impl Iterator<Item = f64>) -> f64 {
        match self {
            Self::AtMost(_) => others.fold(f64::INFINITY, f64::min),
            Self::AtLeast(_) => others.fold(0.0, f64::max),
        }
    }

    pub(crate) fn verdict(self, value: f64) -> String {
        let (sign, bound, is_met) = match self {
            Self::AtMost(bound) => ('≤', bound, value <= bound),
            Self::AtLeast(bound) => ('≥', bound, value >= bound),
        };
        format!("target {sign} {bound}: {}", if is_met { "met" } else { "MISSED" })
    }
}

/// To three significant digits, or whole.
pub(crate) struct Figure(pub(crate) f64);

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = (2.0 - self.0.abs().log10().floor()).clamp(0.0, 3.0);
        write!(f, "{:.*}", decimals as usize, self.0)
    }
}

/// The first of `figures` is ours.
pub(crate) fn compare<'a>(
    work: &str,
    target: Target,
    figures: impl IntoIterator<Item = (&'a str, f64)>,
) {
    let figures: Vec<_> = figures.into_iter().collect();
    let ratio = figures[0].1 / target.best(figures[1..].iter().map(|(_, figure)| *figure));
    let listed: Vec<_> = figures.iter().map(|(who, it)| format!("{who} {}", Figure(*it))).collect();
    println!("{work}: {}×, {}\n    {}", Figure(ratio), target.verdict(ratio), listed.join(", "));
}
