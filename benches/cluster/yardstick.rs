//! Greedy and EASY backfill on nodes that have nothing but GPUs. They share no code with berth.

pub const NODES: usize = 128;
pub const GPUS_PER_NODE: u64 = 8;

/// Times are in seconds.
pub struct Job {
    pub submit: u64,
    pub tenant: u64,
    pub duration: u64,
    pub gpus: u64,
}

impl Job {
    /// Its pods, and the GPUs of each. A job that is larger than a node takes whole nodes.
    pub fn shape(&self) -> (usize, u64) {
        (self.gpus.div_ceil(GPUS_PER_NODE) as usize, self.gpus.min(GPUS_PER_NODE))
    }

    /// The fullest nodes that have room, which it then takes.
    fn place(&self, free: &mut [u64]) -> Option<Vec<usize>> {
        let (pods, each) = self.shape();
        let mut nodes: Vec<usize> = (0..NODES).filter(|node| free[*node] >= each).collect();
        nodes.sort_by_key(|node| free[*node]);
        let nodes = nodes.get(..pods)?.to_vec();
        nodes.iter().for_each(|node| free[*node] -= each);
        Some(nodes)
    }

    fn fits(&self, free: &[u64]) -> bool {
        let (pods, each) = self.shape();
        free.iter().filter(|free| **free >= each).count() >= pods
    }
}

/// When it ends, its nodes, and its GPUs on each.
type Running = (u64, Vec<usize>, u64);

fn release(free: &mut [u64], (_, nodes, each): &Running) {
    nodes.iter().for_each(|node| free[*node] += each);
}

/// When the job could start at the earliest, and what is free then.
fn reservation(job: &Job, free: &[u64], running: &mut [Running]) -> Option<(u64, Vec<u64>)> {
    running.sort();
    let mut free = free.to_vec();
    let (time, ..) = running.iter().find(|ending| {
        release(&mut free, ending);
        job.fits(&free)
    })?;
    Some((*time, free))
}

/// Each job's wait, and the part of the GPUs that is used from the first arrival to the last.
pub fn run(jobs: &[Job], backfills: bool) -> (Vec<f64>, f64) {
    let (mut free, mut running, mut waiting) =
        (vec![GPUS_PER_NODE; NODES], Vec::<Running>::new(), Vec::new());
    let (mut starts, mut arrived) = (vec![0; jobs.len()], 0);
    while let Some(now) = running.iter().map(|it| it.0).chain(jobs.get(arrived).map(|job| job.submit)).min() {
        running.extract_if(.., |it| it.0 <= now).for_each(|ended| release(&mut free, &ended));
        while jobs.get(arrived).is_some_and(|job| job.submit <= now) {
            waiting.push(arrived);
            arrived += 1;
        }
        // The first job that does not fit, when it will, and what will be free then.
        let mut head: Option<(&Job, u64, Vec<u64>)> = None;
        waiting.retain(|&number| {
            let job = &jobs[number];
            if !job.fits(&free) {
                if backfills && head.is_none() {
                    head = reservation(job, &free, &mut running).map(|(time, then)| (job, time, then));
                }
                return true;
            }
            let (nodes, each) = (job.place(&mut free).unwrap_or_default(), job.shape().1);
            let started = (now + job.duration, nodes, each);
            if let Some((first, _, then)) = head.as_mut().filter(|(_, time, _)| started.0 > *time) {
                started.1.iter().for_each(|node| then[*node] -= each);
                if !first.fits(then) {
                    [then, &mut free].into_iter().for_each(|free| release(free, &started));
                    return true;
                }
            }
            starts[number] = now;
            running.push(started);
            false
        });
    }
    let (first, last) = (jobs.first().map_or(0, |job| job.submit), jobs.last().map_or(0, |job| job.submit));
    let used = jobs.iter().zip(&starts).map(|(job, start)| {
        let (pods, each) = job.shape();
        (start + job.duration).min(last).saturating_sub(*start) * pods as u64 * each
    });
    let used = used.sum::<u64>() as f64 / ((last - first) * NODES as u64 * GPUS_PER_NODE) as f64;
    (jobs.iter().zip(starts).map(|(job, start)| (start - job.submit) as f64).collect(), used)
}
