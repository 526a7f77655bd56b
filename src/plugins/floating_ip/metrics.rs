//! Metrics, under galaxy-ipam's names.

use prometheus::{Histogram, HistogramOpts, HistogramVec, exponential_buckets};

use super::book::Book;
use super::ranges::Range;
use crate::{Family, Pool, Samples, Symbol};

static IP_COUNTER: Family = Family::new(
    "galaxy_ip_counter",
    &["type", "subnet", "first_ip"],
    "The IPs of each configured entry: all of them, and those that are taken.",
);

#[derive(Clone)]
pub(super) struct Latencies {
    schedule: HistogramVec,
    pub filter: Histogram,
    pub bind: Histogram,
    pub provider: HistogramVec,
}

impl Latencies {
    pub(super) fn new() -> prometheus::Result<Self> {
        let family = |name, help| {
            HistogramVec::new(
                HistogramOpts::new(name, help).buckets(exponential_buckets(0.1, 2.0, 7)?),
                &["func"],
            )
        };
        let schedule = family(
            "galaxy_schedule_latency",
            "Seconds to filter for, or to bind, a pod with a floating IP.",
        )?;
        Ok(Self {
            filter: schedule.get_metric_with_label_values(&["filter"])?,
            bind: schedule.get_metric_with_label_values(&["bind"])?,
            provider: family(
                "galaxy_cloud_provider_latency",
                "Seconds that calls to the cloud provider take.",
            )?,
            schedule,
        })
    }

    pub(super) fn families(&self) -> [HistogramVec; 2] {
        [self.schedule.clone(), self.provider.clone()]
    }
}

/// One for each configured entry, named by its first IP.
pub(super) fn pools(book: &Book) -> impl Iterator<Item = Pool> {
    book.layout().entries.iter().enumerate().map(|(id, entry)| Pool {
        kind: "Floating IPs",
        place: Symbol::new(&entry.gateway.trunc().to_string()),
        name: Symbol::new(&entry.ranges.first().map(|range| range.first.to_string()).unwrap_or_default()),
        unit: "IPs",
        used: entry
            .size()
            .saturating_sub(book.free(id).map_or(0, |free| free.count_within(Range::ALL)))
            .cast_signed(),
        total: entry.size().cast_signed(),
    })
}

pub(super) fn count_ips(book: &Book, samples: &mut Samples) {
    for Pool { place, name, used, total, .. } in pools(book) {
        for (sort, count) in [("allocated", used), ("total", total)] {
            samples.add(&IP_COUNTER, &[&Symbol::new(sort), &place, &name], count);
        }
    }
}
