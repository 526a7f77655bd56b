//! The source of every random choice.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use rand::prelude::*;

/// Rolls through a shared reference, so that rolls can nest inside one expression.
pub struct Dice(RefCell<StdRng>);

impl Dice {
    /// Each `stream` of a seed is independent of the others.
    pub fn new(seed: u64, stream: u64) -> Self {
        let mut bytes = [0; 32];
        bytes[..8].copy_from_slice(&seed.to_le_bytes());
        bytes[8..16].copy_from_slice(&stream.to_le_bytes());
        Self(RefCell::new(StdRng::from_seed(bytes)))
    }

    pub fn roll(&self, range: RangeInclusive<u64>) -> u64 {
        self.0.borrow_mut().random_range(range)
    }

    pub fn chance(&self, percent: u64) -> bool {
        self.roll(1..=100) <= percent
    }

    pub fn maybe<T>(&self, percent: u64, make: impl FnOnce() -> T) -> Option<T> {
        self.chance(percent).then(make)
    }

    pub fn pick<T: Clone>(&self, items: &[T]) -> T {
        items.choose(&mut *self.0.borrow_mut()).expect("there is something to pick").clone()
    }

    /// Distinct items, in random order.
    pub fn some_of<T: Clone>(&self, count: RangeInclusive<u64>, items: &[T]) -> Vec<T> {
        let mut items = items.to_vec();
        items.shuffle(&mut *self.0.borrow_mut());
        items.truncate(self.roll(count) as usize);
        items
    }

    pub fn list<T>(&self, count: RangeInclusive<u64>, mut make: impl FnMut() -> T) -> Vec<T> {
        (0..self.roll(count)).map(|_| make()).collect()
    }
}
