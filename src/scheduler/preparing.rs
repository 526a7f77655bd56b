//! The prebind stage: each plugin's steps in turn.

use super::binding::{Attempt, Phase, TaskId};
use super::observe::Status;
use super::setback::Setback;
use super::{Command, Errand, Scheduler};
use crate::framework::{Letter, Stage, Step};
use crate::model::Uid;

impl Scheduler {
    /// Takes the next step, the first `done` plugins having finished.
    pub(super) fn prepare(&mut self, mut attempt: Attempt, done: usize) {
        let run = self.world.run(attempt.turn.profile, &attempt.turn.pod);
        let (position, step) = run.prepare(&mut attempt.state, &attempt.node, done);
        attempt.phase = match step {
            Step::Done => return self.prepared(attempt),
            Step::Fail(message) => return self.preparing_failed(attempt, position, &message),
            Step::Wait(until) if until <= run.now => {
                return self.preparing_failed(attempt, position, "it waited past its deadline");
            }
            Step::Wait(until) => Phase::Paused { until, position },
            Step::Finish(task) => {
                let id = self.new_task(&attempt);
                self.commands.push(Command::Run(Errand::PreBind(id.clone()), task));
                Phase::PreBinding { task: id.serial, position }
            }
            Step::Run(job) => {
                let id = self.new_task(&attempt);
                self.binds_outstanding += 1;
                self.commands.push(Command::Start(Some(id.clone()), job));
                Phase::PreBinding { task: id.serial, position }
            }
        };
        self.store(attempt);
    }

    pub(super) fn step_finished(&mut self, id: &TaskId, mut letter: Letter) {
        self.binds_outstanding = self.binds_outstanding.saturating_sub(1);
        let failure = letter.failure.take();
        self.deliver(letter);
        let Some(attempt) = self.take_attempt(&id.pod) else { return };
        match (&attempt.phase, failure) {
            (&Phase::PreBinding { task, position }, None) if task == id.serial => {
                self.prepare(attempt, position)
            }
            (&Phase::PreBinding { task, position }, Some(message)) if task == id.serial => {
                self.preparing_failed(attempt, position, &message)
            }
            _ => self.store(attempt),
        }
    }

    pub(super) fn resume_preparing(&mut self, uid: &Uid) {
        if let Some(&Attempt { phase: Phase::Paused { position, .. }, .. }) = self.attempts.get(uid)
            && let Some(attempt) = self.take_attempt(uid)
        {
            self.prepare(attempt, position);
        }
    }

    pub(super) fn preparing_failed(&mut self, attempt: Attempt, position: usize, message: &str) {
        let profile = &self.world.profiles[attempt.turn.profile];
        let plugin = profile.order[Stage::PreBind as usize][position];
        let message = profile.error(Stage::PreBind, plugin, message);
        self.time_phase(&attempt, "PreBind", Status::Error);
        self.failed_nodes.note(&attempt.turn.pod, &attempt.node.name, self.world.clock.now());
        self.undo(attempt, &Setback::error(message));
    }
}
