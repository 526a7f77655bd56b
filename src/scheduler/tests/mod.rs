mod answers;
mod binding;
mod conditions;
mod defaults;
mod gang_properties;
mod other_schedulers;
mod preemption;
mod sharing;
mod stages;
mod storm;
mod waking;
mod watching;

const NOTHING: [&str; 0] = [];

use std::collections::BTreeMap;

use crate::cache::Snapshot;
use crate::framework::{Candidates, Ranking};
use crate::model::Pod;

/// For the harnesses.
impl super::Scheduler {
    pub(crate) fn snapshot(&self) -> &Snapshot {
        self.planner.snapshot()
    }

    pub(crate) fn totals_for(&self, pod: &Pod) -> BTreeMap<String, i64> {
        let (run, mut state) = (self.planner.run(0, pod, self.planner.now()), Default::default());
        let (mut nodes, mut ranking) = (Candidates::new(run.snapshot.nodes().clone()), Ranking::default());
        run.pre_filter(&mut state, &mut nodes).unwrap();
        run.filter(&mut state, &mut nodes, None);
        run.score(&mut state, nodes.nodes(), &[], &mut ranking).unwrap();
        let named = |id| (run.snapshot.node(id).unwrap().name().to_owned(), ranking.total(id));
        nodes.nodes().iter().map(named).collect()
    }

    pub(crate) fn render_metrics(&self) -> String {
        self.planner.metrics.render(self.planner.caches.samples()).unwrap()
    }
}
