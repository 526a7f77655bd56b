//! Nodes 64 at a time: one word of a bitset, and a run of a column that a loop of fixed length covers.

use crate::model::NodeId;

/// Columns are padded to whole blocks, so loops over a block vectorise.
pub(crate) const BLOCK: usize = usize::BITS as usize;

/// Runs `work` with the widest vector instructions that this processor has. Only what is inlined into it
/// gains, hence the `#[inline(always)]` on such closures and on what they call.
#[inline(always)]
pub(crate) fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(work)
}

/// `array::from_fn` is not reliably inlined.
#[inline(always)]
pub(crate) fn lanes<T: Copy + Default>(value: impl Fn(usize) -> T) -> [T; BLOCK] {
    let mut values = [T::default(); BLOCK];
    for (lane, place) in values.iter_mut().enumerate() {
        *place = value(lane);
    }
    values
}

/// A block of node ids and which of them are in a set.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub index: usize,
    pub(super) members: usize,
}

impl Block {
    #[inline(always)]
    pub(crate) fn is_full(self) -> bool {
        self.members == usize::MAX
    }

    /// Both values are computed first, since a branch would keep the loop from vectorising.
    #[inline(always)]
    pub(crate) fn choose<T>(self, lane: usize, if_member: T, if_not: T) -> T {
        if self.members & (1 << lane) != 0 { if_member } else { if_not }
    }

    pub(crate) fn members(self) -> impl Iterator<Item = NodeId> {
        let mut rest = self.members;
        std::iter::from_fn(move || {
            let lane = (rest != 0).then(|| rest.trailing_zeros() as usize)?;
            rest &= rest - 1;
            Some(NodeId::at(self.index * BLOCK + lane))
        })
    }

    /// This block of a column, unless the column ends before it.
    #[inline(always)]
    pub(crate) fn within<T>(self, column: &[T]) -> Option<&[T; BLOCK]> {
        column.as_chunks().0.get(self.index)
    }

    /// Past the column's end, every value is 0.
    #[inline(always)]
    pub(crate) fn of(self, column: &[i64]) -> &[i64; BLOCK] {
        self.within(column).unwrap_or(&[0; BLOCK])
    }

    /// The column must be as wide as the set that the block is of.
    #[inline(always)]
    pub(crate) fn of_mut<T>(self, column: &mut [T]) -> &mut [T; BLOCK] {
        &mut column.as_chunks_mut().0[self.index]
    }
}
