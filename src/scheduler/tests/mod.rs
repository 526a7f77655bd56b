mod answers;
mod binding;
mod defaults;
mod gang_properties;
mod notices;
mod other_schedulers;
mod preemption;
mod sharing;
mod stages;
mod storm;
mod waking;
mod watching;

const NOTHING: [&str; 0] = [];
