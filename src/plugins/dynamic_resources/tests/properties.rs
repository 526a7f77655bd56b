//! The search, with its counting and its kept verdicts, against trying every assignment in order.

use super::*;
use crate::testing::for_each_seed;
use crate::testing::random::Random;

#[derive(Clone)]
struct Gpu {
    root: usize,
    size: usize,
    /// Of the node's one counter.
    draws: usize,
    /// How many requests it can serve.
    shares: usize,
    users: usize,
}

/// A count, and the least size.
type Subrequest = (usize, usize);

struct Ask {
    requests: Vec<Vec<Subrequest>>,
    /// Whether the roots must differ or agree, and from which request on.
    constraint: Option<(bool, usize)>,
}

const COUNTER: usize = 6;

/// Goes on from `picks`, each a request and a device, trying devices in every order.
fn first_answer(
    gpus: &[Gpu],
    ask: &Ask,
    request: usize,
    option: Option<Subrequest>,
    picks: &mut Vec<(usize, usize)>,
) -> bool {
    let Some(options) = ask.requests.get(request) else { return true };
    let Some((count, size)) = option else {
        return options.iter().any(|it| first_answer(gpus, ask, request, Some(*it), picks));
    };
    if count == 0 {
        return first_answer(gpus, ask, request + 1, None, picks);
    }
    (0..gpus.len()).any(|at| {
        let users = |device: usize| gpus[device].users + picks.iter().filter(|it| it.1 == device).count();
        let drawn: usize =
            (0..gpus.len()).filter(|it| *it == at || users(*it) > 0).map(|it| gpus[it].draws).sum();
        let agrees = ask.constraint.filter(|(_, from)| request >= *from).is_none_or(|(differ, from)| {
            picks.iter().filter(|it| it.0 >= from).all(|it| (gpus[it.1].root != gpus[at].root) == differ)
        });
        if gpus[at].size < size
            || users(at) == gpus[at].shares
            || picks.contains(&(request, at))
            || drawn > COUNTER
            || !agrees
        {
            return false;
        }
        picks.push((request, at));
        first_answer(gpus, ask, request, Some((count - 1, size)), picks) || picks.pop().is_none()
    })
}

fn as_slice(gpus: &[Gpu]) -> Value {
    let units = |count: usize| json!({"units": {"value": count.to_string()}});
    let devices = gpus.iter().enumerate().map(|(at, it)| {
        json!({
            "name": format!("gpu-{at}"),
            "attributes": {"root": {"int": it.root}, "size": {"int": it.size}},
            "allowMultipleAllocations": it.shares > 1,
            "capacity": {"slots": {"value": it.shares.to_string(), "requestPolicy": {"default": "1"}}},
            "consumesCounters": [{"counterSet": "s", "counters": units(it.draws)}],
        })
    });
    slice("n", devices).with(json!({"spec": {"sharedCounters": [{"name": "s", "counters": units(COUNTER)}]}}))
}

fn as_claim(name: &str, ask: &Ask) -> Value {
    let requests = ask.requests.iter().enumerate().map(|(at, options)| {
        let options = options.iter().enumerate().map(|(at, (count, size))| {
            let selectors = selectors(&[&format!("device.attributes['{DRIVER}'].size >= {size}")]);
            json!({"name": format!("o{at}"), "deviceClassName": "gpu", "count": count, "selectors": selectors})
        });
        json!({"name": format!("r{at}"), "firstAvailable": options.collect::<Value>()})
    });
    let constraints = ask.constraint.map(|(differ, from)| {
        let (kind, requests) = (if differ { "distinctAttribute" } else { "matchAttribute" }, from..ask.requests.len());
        json!({kind: format!("{DRIVER}/root"), "requests": requests.map(|at| format!("r{at}")).collect::<Value>()})
    });
    resource_claim(name, requests)
        .with(json!({"spec": {"devices": {"constraints": Value::from_iter(constraints)}}}))
}

/// Returns how many claims were met, and how many were not.
fn run(seed: u64) -> [usize; 2] {
    let (mut random, mut outcomes) = (Random::new(seed, 1), [0; 2]);
    let mut gpus: Vec<Gpu> = (0..3 + random.below(5))
        .map(|_| Gpu {
            root: random.below(3),
            size: random.below(3),
            draws: random.pick(&[0, 0, 1, 2, 3]),
            shares: random.pick(&[1, 1, 2, 3]),
            users: 0,
        })
        .collect();
    let (mut world, mut running) = (cluster([as_slice(&gpus)]), Vec::new());
    for number in 0..8 {
        let requests: Vec<Vec<_>> = (0..=random.below(3))
            .map(|_| (0..=random.below(2)).map(|_| (1 + random.below(2), random.below(3))).collect())
            .collect();
        let ask = Ask {
            constraint: random.chance(50).then(|| (random.chance(50), random.below(requests.len()))),
            requests,
        };
        let (name, mut picks) = (format!("c{number}"), Vec::new());
        let expected = first_answer(&gpus, &ask, 0, None, &mut picks)
            .then(|| picks.iter().map(|it| format!("n/gpu-{}", it.1)).collect());
        let outcome = offer(&mut world, as_claim(&name, &ask));
        assert_eq!(outcome.clone().ok(), expected, "{name}: {outcome:?}");
        outcomes[usize::from(outcome.is_err())] += 1;
        picks.iter().for_each(|it| gpus[it.1].users += 1);
        running.push((name, picks));
        if outcome.is_err() || random.chance(50) {
            let (name, picks) = running.remove(if outcome.is_err() { running.len() - 1 } else { 0 });
            world.store.delete(&pod(&name, "1"));
            world.release_claims();
            picks.iter().for_each(|it| gpus[it.1].users -= 1);
        }
    }
    outcomes
}

#[test]
fn the_answer_is_the_first_that_trying_everything_finds() {
    let outcomes = for_each_seed(200, run);
    assert!(
        outcomes.len() == 1
            || [0, 1].iter().all(|at| outcomes.iter().map(|it| it[*at]).sum::<usize>() > outcomes.len()),
        "too dull"
    );
}
