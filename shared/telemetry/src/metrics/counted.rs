//! One holder's share of a gauge, which cannot outlive the holder.

use prometheus_client::metrics::gauge::Gauge;

/// Adds to a gauge for as long as it lives.
pub struct GaugeGuard(&'static Gauge, i64);

impl GaugeGuard {
    /// Adds one.
    pub fn new(gauge: &'static Gauge) -> Self {
        gauge.inc();
        Self(gauge, 1)
    }

    /// Adds nothing until it is set.
    pub fn none(gauge: &'static Gauge) -> Self {
        Self(gauge, 0)
    }

    pub fn set(&mut self, share: usize) {
        let share = share.try_into().unwrap_or(i64::MAX);
        self.0.inc_by(share - std::mem::replace(&mut self.1, share));
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.set(0);
    }
}
