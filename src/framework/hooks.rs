//! Erases a plugin's type, leaving one closure for each stage that it takes part in.

use std::rc::Rc;

use super::cycle::Slot;
use super::hints::HintBasis;
use super::{
    Approval, Bind, Candidates, Consult, Cycle, Dependence, Diagnosis, DryRun, Explain, Filter, GangPolicy,
    Narrow, Obstacle, Permit, Plugin, PostBind, PostFilter, PreBind, PreEnqueue, PreFilter, Preempt,
    Preemption, Prerequisites, QueueSort, Rejection, Reserve, Score, Scores, Task,
};
use crate::cache::NodeSet;
use crate::model::{Change, Node, NodeId, Pod, PodQuery, Rank, Shared, Symbol};

/// The extension points of a configuration file, in running order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each has the name of its trait")]
pub enum Stage {
    PreEnqueue,
    QueueSort,
    PreFilter,
    Filter,
    PostFilter,
    PreScore,
    Score,
    Reserve,
    Permit,
    PreBind,
    Bind,
    PostBind,
}

impl Stage {
    pub(crate) const ALL: [(Self, &'static str); 12] = [
        (Self::PreEnqueue, "preEnqueue"),
        (Self::QueueSort, "queueSort"),
        (Self::PreFilter, "preFilter"),
        (Self::Filter, "filter"),
        (Self::PostFilter, "postFilter"),
        (Self::PreScore, "preScore"),
        (Self::Score, "score"),
        (Self::Reserve, "reserve"),
        (Self::Permit, "permit"),
        (Self::PreBind, "preBind"),
        (Self::Bind, "bind"),
        (Self::PostBind, "postBind"),
    ];
}

type OnPod<R> = Option<Box<dyn Fn(&Cycle) -> R>>;
type OnNodes<R> = Option<Box<dyn Fn(&Cycle, &mut Slot, &mut Candidates) -> R>>;
type OnNode<R> = Option<Box<dyn Fn(&Cycle, &mut Slot, &Node) -> R>>;
type OnDiagnosis = Option<Box<dyn Fn(&Cycle, &mut Slot, &Diagnosis) -> Option<String>>>;
type OnState<R> = Option<Box<dyn Fn(&Cycle, &mut Slot) -> R>>;
type OnScores = Option<Box<dyn Fn(&Cycle, &mut Slot, &mut Scores)>>;
type OnDryRun = Option<Rc<dyn Fn(&mut dyn DryRun, &NodeSet, Option<NodeId>, usize) -> Preemption>>;
type OnDroppedNode = Option<Box<dyn Fn(&Cycle, &mut Slot, NodeId) -> Vec<Obstacle>>>;
pub(super) type OnChange = Option<Box<dyn Fn(&Cycle, &Change) -> bool>>;

/// At one stage, this plugin runs before that one, whatever the configuration's order.
pub(crate) struct Precedence {
    pub stage: Stage,
    pub first: &'static str,
    pub then: &'static str,
}

/// A plugin built for one profile.
#[derive(Default)]
pub(crate) struct Instance {
    pub name: &'static str,
    /// Set for a plugin that has gangs placed, wherever it is enabled at the permit stage.
    pub gang_policy: Option<GangPolicy>,
    /// Stages at which it does nothing, but where kube-scheduler's namesake can be enabled.
    idle_at: &'static [Stage],
    pub precedences: Vec<Precedence>,
    pub prerequisites: Prerequisites,
    pub(super) may_help: OnChange,
    pub(super) hint_basis: HintBasis,
    pub(super) counted: OnPod<Vec<Shared<PodQuery>>>,
    /// Whether the changed node could take the pod if it were empty.
    pub(super) fixed_rule: OnChange,
    /// Whether the plugin may have refused the changed node before the change.
    pub(super) is_news: OnChange,
    pub(super) pre_enqueue: OnPod<bool>,
    pub(super) awaited: OnPod<Option<String>>,
    pub(super) queue_sort: OnPod<Rank>,
    pub(super) pre_filter: OnNodes<Result<(), Rejection>>,
    pub(super) filter: OnNodes<()>,
    /// Without one, its prefilter and filter are taken to depend on anything.
    pub(super) dependence: OnPod<Dependence>,
    pub(super) explain: OnDroppedNode,
    pub(super) explain_pod: OnPod<Vec<Obstacle>>,
    pub(super) narrow: OnNodes<()>,
    pub(super) queue_of: OnPod<Option<Symbol>>,
    pub consult: Option<Rc<dyn Consult>>,
    pub preempt: OnDryRun,
    pub(super) post_filter: OnDiagnosis,
    pub(super) lifts_refusal: OnState<bool>,
    pub(super) detail: OnState<Option<String>>,
    pub(super) score: OnScores,
    pub(super) reserve: OnNode<Result<(), Rejection>>,
    pub(super) unreserve: OnNode<()>,
    pub(super) books_for: OnPod<bool>,
    pub(super) permit: OnNode<Result<Approval, Rejection>>,
    pub(super) pre_bind: OnNode<Option<Task>>,
    pub(super) bind: OnNode<Option<Task>>,
    pub(super) post_bind: OnNode<()>,
}

impl Instance {
    pub(super) fn of<P: Plugin>(plugin: P) -> Self {
        let stages = Stages { plugin: Rc::new(plugin), hooks: Self { name: P::NAME, ..Self::default() } };
        let stages = stages.hook(|hooks, plugin| {
            hooks.may_help = Some(Box::new(move |cycle, change| plugin.may_help(cycle, change)));
        });
        P::stages(stages).hooks
    }

    pub(crate) fn runs_at(&self, stage: Stage) -> bool {
        match stage {
            Stage::PreEnqueue => self.pre_enqueue.is_some(),
            Stage::QueueSort => self.queue_sort.is_some(),
            Stage::PreFilter => self.pre_filter.is_some(),
            Stage::Filter => self.filter.is_some(),
            Stage::PostFilter => self.post_filter.is_some() || self.preempt.is_some(),
            Stage::PreScore => false,
            Stage::Score => self.score.is_some(),
            Stage::Reserve => self.reserve.is_some(),
            Stage::Permit => self.permit.is_some(),
            Stage::PreBind => self.pre_bind.is_some(),
            Stage::Bind => self.bind.is_some(),
            Stage::PostBind => self.post_bind.is_some(),
        }
    }

    /// A filter or scorer sees all nodes in one call and so needs no stage to prepare in, but files
    /// written for kube-scheduler name it at one. Likewise for the stages at which the core does a gang
    /// plugin's work.
    pub(crate) fn can_be_named_at(&self, stage: Stage) -> bool {
        self.runs_at(stage)
            || self.idle_at.contains(&stage)
            || (stage == Stage::PreFilter && self.runs_at(Stage::Filter))
            || (stage == Stage::PreScore && self.runs_at(Stage::Score))
            || (matches!(stage, Stage::PostFilter | Stage::Reserve | Stage::PostBind)
                && self.gang_policy.is_some())
    }
}

/// The stages that a plugin takes part in. Each method needs the trait of the same name.
#[must_use]
pub struct Stages<P> {
    plugin: Rc<P>,
    hooks: Instance,
}

/// Defines a method that hooks up a stage whose trait method takes the cycle, the state and one more thing.
macro_rules! stage {
    ($trait:ident: $method:ident) => {
        #[doc = concat!("Takes part as [`", stringify!($trait), "`].")]
        pub fn $method(self) -> Self
        where
            P: $trait,
        {
            self.hook(stage!(@closure $method))
        }
    };
    (@closure $method:ident) => {
        |hooks, plugin| {
            hooks.$method = Some(Box::new(move |cycle, slot, subject| {
                slot.with(|state: &mut P::State| plugin.$method(cycle, state, subject))
            }));
        }
    };
}

impl<P: Plugin> Stages<P> {
    fn hook(mut self, attach: impl FnOnce(&mut Instance, Rc<P>)) -> Self {
        attach(&mut self.hooks, Rc::clone(&self.plugin));
        self
    }

    /// Takes part as [`PreEnqueue`].
    pub fn pre_enqueue(self) -> Self
    where
        P: PreEnqueue,
    {
        self.hook(|hooks, plugin| hooks.pre_enqueue = Some(Box::new(move |cycle| plugin.admits(cycle))))
            .hook(|hooks, plugin| hooks.awaited = Some(Box::new(move |cycle| plugin.awaited(cycle))))
    }

    /// Takes part as [`QueueSort`].
    pub fn queue_sort(self) -> Self
    where
        P: QueueSort,
    {
        self.hook(|hooks, plugin| hooks.queue_sort = Some(Box::new(move |cycle| plugin.rank(cycle))))
    }

    /// Takes part as [`PreFilter`].
    pub fn pre_filter(self) -> Self
    where
        P: PreFilter,
    {
        self.hook(|hooks, plugin| {
            hooks.pre_filter = Some(Box::new(move |cycle, slot, nodes| {
                plugin
                    .pre_filter(cycle, nodes)
                    .map(|prepared| slot.set((!cycle.has_just_skipped()).then_some(prepared)))
            }));
        })
    }

    /// Takes part as [`PostFilter`].
    pub fn post_filter(self) -> Self
    where
        P: PostFilter,
    {
        self.hook(stage!(@closure post_filter))
            .hook(|hooks, it| {
                hooks.lifts_refusal =
                    Some(Box::new(move |cycle, slot| slot.with(|state| it.lifts_refusal(cycle, state))))
            })
            .hook(|hooks, it| {
                hooks.detail = Some(Box::new(move |cycle, slot| slot.with(|state| it.detail(cycle, state))))
            })
    }

    /// Takes part as [`Consult`].
    pub fn consult(self) -> Self
    where
        P: Consult,
    {
        self.hook(|hooks, plugin| hooks.consult = Some(plugin))
    }

    /// Takes part as [`Score`].
    pub fn score(self) -> Self
    where
        P: Score,
    {
        self.hook(|hooks, plugin| {
            hooks.score = Some(Box::new(move |cycle, slot, scores| {
                slot.with(|state| {
                    plugin.score(cycle, state, scores);
                    plugin.normalize(cycle, state, scores);
                });
            }));
        })
    }

    /// Takes part as [`Reserve`].
    pub fn reserve(self) -> Self
    where
        P: Reserve,
    {
        self.hook(stage!(@closure reserve))
            .hook(stage!(@closure unreserve))
            .hook(|hooks, plugin| hooks.books_for = Some(Box::new(move |cycle| plugin.books_for(cycle))))
    }

    /// Lets a file name it at stages where it does nothing, as one written for kube-scheduler's namesake may.
    pub fn idle_at(self, stages: &'static [Stage]) -> Self {
        self.hook(|hooks, _| hooks.idle_at = stages)
    }

    /// Runs before another plugin at one stage, whatever the order in the configuration.
    pub fn before(self, stage: Stage, other: &'static str) -> Self {
        self.hook(|hooks, _| hooks.precedences.push(Precedence { stage, first: P::NAME, then: other }))
    }

    /// Runs after another plugin at one stage.
    pub fn after(self, stage: Stage, other: &'static str) -> Self {
        self.hook(|hooks, _| hooks.precedences.push(Precedence { stage, first: other, then: P::NAME }))
    }

    pub(crate) fn depending_on(self, dependence: impl Fn(&P, &Cycle) -> Dependence + 'static) -> Self {
        self.hook(|hooks, plugin| hooks.dependence = Some(Box::new(move |cycle| dependence(&plugin, cycle))))
    }

    /// Says for which pods its prefilter and filter read other pods. For the rest, preemption costs far less.
    pub fn reading_other_pods_if(self, reads: fn(&P, &Cycle) -> bool) -> Self {
        self.depending_on(
            move |it, cycle| if reads(it, cycle) { Dependence::Anything } else { Dependence::Nothing },
        )
    }

    /// Says that they never do.
    pub fn blind_to_other_pods(self) -> Self {
        self.reading_other_pods_if(|_, _| false)
    }

    /// `counted` gives the pods that the plugin's hard rules for this pod are about.
    pub(crate) fn hinting_by_template(self, counted: fn(&P, &Cycle) -> Vec<Shared<PodQuery>>) -> Self {
        self.hook(|hooks, plugin| {
            hooks.hint_basis = HintBasis::Template;
            hooks.counted = Some(Box::new(move |cycle| counted(&plugin, cycle)));
        })
    }

    pub(crate) fn hinting_by_node(self) -> Self {
        self.hook(|hooks, _| hooks.hint_basis = HintBasis::Node)
    }

    /// Every refusal of the plugin must name the kinds of change that could make `allows` true.
    pub(crate) fn fixed_rule(self, allows: fn(&P, &Cycle, &Change) -> bool) -> Self {
        self.hinting_by_node().hook(|hooks, plugin| {
            hooks.fixed_rule = Some(Box::new(move |cycle, change| allows(&plugin, cycle, change)));
        })
    }

    pub(crate) fn news_if(self, is_news: fn(&P, &Cycle, &Change) -> bool) -> Self {
        self.hook(|hooks, plugin| {
            hooks.is_news = Some(Box::new(move |cycle, change| is_news(&plugin, cycle, change)))
        })
    }

    /// For an explanation: what the pod waits for, whatever the node.
    pub(crate) fn explaining_pod(self, explain: fn(&P, &Cycle) -> Vec<Obstacle>) -> Self {
        self.hook(|hooks, plugin| hooks.explain_pod = Some(Box::new(move |cycle| explain(&plugin, cycle))))
    }

    pub(crate) fn preempt(self) -> Self
    where
        P: Preempt,
    {
        self.hook(|hooks, it| {
            hooks.preempt =
                Some(Rc::new(move |run, nodes, nominated, random| it.preempt(run, nodes, nominated, random)));
        })
    }

    /// Has the profile place the gangs that a [`Gangs`](super::Gangs) cache names. It needs [`Permit`] too.
    pub fn gangs(self, policy: fn(&P) -> GangPolicy) -> Self {
        self.hook(|hooks, plugin| hooks.gang_policy = Some(policy(&plugin)))
    }

    /// Has the profile obey the [`Queueing`](super::Queueing) cache, which names a pod's queue. It needs [`Reserve`] too.
    pub fn queues(self, queue_of: fn(&P, &Pod) -> Option<Symbol>) -> Self {
        self.hook(|hooks, plugin| {
            hooks.queue_of = Some(Box::new(move |cycle| queue_of(&plugin, cycle.pod())))
        })
    }

    stage!(Narrow: narrow);
    stage!(Explain: explain);
    stage!(PreBind: pre_bind);
    stage!(Filter: filter);

    stage!(Permit: permit);
    stage!(Bind: bind);
    stage!(PostBind: post_bind);
}
