mod binding;
mod notices;
mod stages;
mod waking;
mod watching;

const NOTHING: [&str; 0] = [];
