//! A plugin for every stage, which records its calls and does what a pod's labels tell it.

use std::cell::RefCell;
use std::time::Duration;

use crate::*;

thread_local! {
    static CALLS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

pub struct Puppet;

/// Records the call, and returns the pod's orders for this stage.
fn called<'a>(cycle: &Cycle<'a>, stage: &str) -> Option<&'a str> {
    CALLS.with_borrow_mut(|calls| calls.push(format!("{} {stage}", cycle.pod().name())));
    cycle.pod().label(stage)
}

pub fn calls_for(pod: &str) -> Vec<String> {
    CALLS.with_borrow(|calls| {
        calls.iter().filter_map(|call| Some(call.strip_prefix(pod)?.trim().to_owned())).collect()
    })
}

fn obey(orders: Option<&str>) -> Result<(), Rejection> {
    match orders {
        Some("refuse") => Err(Rejection::Unschedulable(Reason::new("told to refuse", Changes::POD_REMOVED))),
        Some("fail") => Err(Rejection::Error("told to fail".to_owned())),
        _ => Ok(()),
    }
}

impl Plugin for Puppet {
    const NAME: &'static str = "Puppet";
    type Args = ();
    /// The pod's name, to show that state follows its own pod.
    type State = String;

    fn new((): (), _: &mut Setup) -> Result<Self, FieldError> {
        Ok(Self)
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        stages.pre_filter().filter().post_filter().score().reserve().permit().pre_bind().bind().post_bind()
    }
}

impl PreFilter for Puppet {
    fn pre_filter(&self, cycle: &Cycle, _: &mut Candidates) -> Result<String, Rejection> {
        obey(called(cycle, "prefilter")).map(|()| cycle.pod().name().to_owned())
    }
}

impl Filter for Puppet {
    fn filter(&self, cycle: &Cycle, _: &String, _: &mut Candidates) {
        called(cycle, "filter");
    }
}

impl PostFilter for Puppet {
    fn post_filter(&self, cycle: &Cycle, _: &String, _: &Diagnosis) -> Option<String> {
        called(cycle, "postfilter").map(str::to_owned)
    }
}

impl Score for Puppet {
    fn score(&self, cycle: &Cycle, _: &mut String, scores: &mut Scores) {
        let favourite = called(cycle, "score");
        scores.set_each(|id| 1_000 * i64::from(cycle.snapshot().node(id).map(Node::name) == favourite));
    }

    fn normalize(&self, cycle: &Cycle, _: &String, scores: &mut Scores) {
        if called(cycle, "normalize").is_none() {
            scores.rescale(|score| score / 10);
        }
    }
}

impl Reserve for Puppet {
    fn reserve(&self, cycle: &Cycle, _: &mut String, _: &Node) -> Result<(), Rejection> {
        obey(called(cycle, "reserve"))
    }

    fn unreserve(&self, cycle: &Cycle, state: &mut String, _: &Node) {
        assert_eq!(state, cycle.pod().name());
        called(cycle, "unreserve");
    }
}

impl Permit for Puppet {
    fn permit(&self, cycle: &Cycle, _: &mut String, _: &Node) -> Result<Approval, Rejection> {
        let waiter = Uid::new("default/waiter");
        match called(cycle, "permit") {
            Some("wait") => return Ok(Approval::Wait(Duration::from_secs(30))),
            Some("allow") => cycle.allow(&waiter),
            Some("reject") => cycle.reject(&waiter, Reason::new("turned away", Changes::empty())),
            orders => obey(orders)?,
        }
        Ok(Approval::Allow)
    }
}

impl PreBind for Puppet {
    fn pre_bind(&self, cycle: &Cycle, _: &mut String, _: &Node) -> Option<Task> {
        called(cycle, "prebind").map(|_| Task::new(|_| async { Ok(()) }))
    }
}

impl Bind for Puppet {
    fn bind(&self, cycle: &Cycle, _: &String, _: &Node) -> Option<Task> {
        called(cycle, "bind");
        None
    }
}

impl PostBind for Puppet {
    fn post_bind(&self, cycle: &Cycle, state: &String, _: &Node) {
        assert_eq!(state, cycle.pod().name());
        called(cycle, "postbind");
    }
}
