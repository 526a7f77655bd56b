mod answers;
mod binding;
mod gang_properties;
mod notices;
mod preemption;
mod sharing;
mod stages;
mod storm;
mod waking;
mod watching;

const NOTHING: [&str; 0] = [];
