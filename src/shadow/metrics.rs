//! The shadow's counts as metrics. They name no pod, so anyone may read them.

use prometheus::{IntCounter, IntCounterVec, Opts, Registry, Result};

use super::Report;

pub(crate) struct ShadowMetrics {
    pub registry: Registry,
    binds: IntCounter,
    choices: IntCounterVec,
    gap: IntCounter,
    findings: IntCounterVec,
}

impl ShadowMetrics {
    pub(crate) fn new() -> Result<Self> {
        let by = |name, label, help| IntCounterVec::new(Opts::new(name, help), &[label]);
        let this = Self {
            registry: Registry::new(),
            binds: IntCounter::new("berth_shadow_binds_total", "Binds that were seen.")?,
            choices: by(
                "berth_shadow_choices_total",
                "rating",
                "Binds that berth does not refuse, by how it ranks the node.",
            )?,
            gap: IntCounter::new(
                "berth_shadow_score_gap_total",
                "Points by which chosen nodes were under berth's best.",
            )?,
            findings: by(
                "berth_shadow_findings_total",
                "finding",
                "Pods that berth would have treated otherwise.",
            )?,
        };
        [&this.binds, &this.gap]
            .into_iter()
            .try_for_each(|it| this.registry.register(Box::new(it.clone())))?;
        [&this.choices, &this.findings]
            .into_iter()
            .try_for_each(|it| this.registry.register(Box::new(it.clone())))?;
        #[cfg(target_os = "linux")]
        this.registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        Ok(this)
    }

    pub(crate) fn set(
        &self,
        Report { observed, refused, placeable, unsupported, choices, not_judged }: &Report,
    ) {
        let raise = |counter: &IntCounter, to: u64| counter.inc_by(to.saturating_sub(counter.get()));
        raise(&self.binds, *observed);
        raise(&self.gap, choices.total_gap);
        for (counters, label, count) in [
            (&self.choices, "best", choices.best),
            (&self.choices, "below_best", choices.below_best),
            (&self.choices, "only_choice", choices.only_choice),
            (&self.choices, "not_judged", *not_judged),
            (&self.findings, "refused", refused.count),
            (&self.findings, "placeable", placeable.count),
            (&self.findings, "unsupported", unsupported.count),
        ] {
            raise(&counters.with_label_values(&[label]), count);
        }
    }
}
